# @package _global_
env:
  count: 1
agent:
  rollout_steps: 1
  buffer_size: 1_000_000
  gamma: 0.99
  n_step: 1
  network:
    activation: relu
