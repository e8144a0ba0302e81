# @package _global_
total_steps: 98_304
agent:
  rollout_steps: 128
  gamma: 0.98
  gae_lambda: 0.8
  learning_rate: 1e-3
