# @package _global_
total_steps: 4_194_304
log:
  every: 524_288
eval:
  every: 0
checkpoint:
  every: 0
env:
  backend: jax
  count: 128
agent:
  rollout_steps: 64
  minibatch_size: 1024
  epochs: 1
  learning_rate: 5e-3
  network:
    hidden: [16, 16]
