# @package _global_
# The settings of Young and Tian (2019), with Adam and a quarter of their updates.
total_steps: 500_000
log:
  every: 25_000
eval:
  every: 100_000
  episodes: 50
env:
  backend: jax
agent:
  rollout_steps: 8
  batch_size: 32
  warmup_steps: 5_000
  buffer_size: 100_000
  final_epsilon: 0.1
  exploration_fraction: 0.2
  learning_rate: 2.5e-4
  network:
    hidden: []
