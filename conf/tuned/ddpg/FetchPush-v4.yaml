# @package _global_
defaults: [/tuned/ddpg/FetchPickAndPlace-v4@_global_, _self_]
total_steps: 400_000
agent:
  her:
    motion_bonus_steps: 75_000  # pushing is found sooner than grasping
