# @package _global_
defaults: [/tuned/ddpg/Pendulum-v1@_global_, _self_]
