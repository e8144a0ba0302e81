# @package _global_
defaults: [/tuned/shared/_pendulum@_global_, _self_]
