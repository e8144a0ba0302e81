# @package _global_
defaults: [/tuned/ddpg/FetchPickAndPlace-v4@_global_, _self_]
total_steps: 400_000
agent:
  schedule: cosine  # at a constant rate, the success rate wanders between 0.94 and 0.97
  rate_floor: 0.05
  her:
    motion_bonus_steps: 75_000  # pushing is found sooner than grasping
