# @package _global_
# The Atari settings of Schulman et al. 2017.
total_steps: 10_000_000
eval:
  every: 500_000
  episodes: 8
  max_steps: 27_000
agent:
  rollout_steps: 128
  epochs: 4
  clip: 0.1
  value_clip: 0.1
  entropy_weight: 0.01
  scale_rewards: false
  reward_clip: 1.0
  learning_rate: 2.5e-4
  network:
    hidden: []
