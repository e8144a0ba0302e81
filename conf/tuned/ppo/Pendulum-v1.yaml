# @package _global_
total_steps: 102_400
eval:
  episodes: 100
agent:
  rollout_steps: 200
  minibatch_size: 400
  gamma: 0.95
  gae_lambda: 0.9
  initial_std: 1.0
  normalize_observations: false
  learning_rate: 4e-3
