# @package _global_
defaults: [/tuned/shared/_mujoco@_global_, _self_]
