# @package _global_
total_steps: 2_097_152
log:
  every: 32_768
eval:
  every: 0
checkpoint:
  every: 524_288
video:
  episodes: 3
env:
  backend: jax
  count: 64
agent:
  rollout_steps: 64
  minibatch_size: 512
  epochs: 2
  entropy_weight: 0.05
  learning_rate: 1.5e-3
  network:
    hidden: []
