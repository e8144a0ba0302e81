# @package _global_
defaults: [/tuned/ddpg/FetchPush-v4@_global_, _self_]
