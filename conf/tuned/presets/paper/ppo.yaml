# @package _global_
# Schulman et al. 2017, table 3. The schedule, the normalizers and the clipping of gradients are those of its code.
env:
  count: 1
agent:
  rollout_steps: 2048
  minibatch_size: 64
  epochs: 10
  gamma: 0.99
  gae_lambda: 0.95
  clip: 0.2
  entropy_weight: 0.0
  initial_std: 1.0
  learning_rate: 3e-4
  schedule: linear
  network:
    hidden: [64, 64]
    activation: tanh
