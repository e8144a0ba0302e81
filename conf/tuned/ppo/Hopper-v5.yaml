# @package _global_
defaults: [/tuned/shared/_ppo_mujoco@_global_, _self_]
agent:
  gamma: 0.995
