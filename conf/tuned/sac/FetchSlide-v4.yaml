# @package _global_
defaults: [/tuned/sac/FetchPush-v4@_global_, _self_]
total_steps: 2_000_000
