# @package _global_
agent:
  minibatch_size: 128
  gae_lambda: 0.95
  value_weight: 0.25
  recompute_advantages: true
  initial_std: 0.5
  learning_rate: 5e-4
