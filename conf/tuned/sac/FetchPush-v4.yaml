# @package _global_
defaults: [/tuned/presets/fast/sac.goals.yaml@_global_, _self_]
