# @package _global_
total_steps: 98_304
agent:
  rollout_steps: 64
  epochs: 20
  scale_rewards: false
  normalize_observations: false
  gamma: 0.98
  gae_lambda: 0.8
  learning_rate: 1e-3
