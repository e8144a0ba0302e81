# @package _global_
total_steps: 102_400
eval:
  episodes: 100
agent:
  minibatch_size: 512
  gamma: 0.95
  gae_lambda: 0.9
  learning_rate: 4e-3
