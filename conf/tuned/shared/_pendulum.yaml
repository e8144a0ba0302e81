# @package _global_
total_steps: 20_000
log:
  every: 2_000
eval:
  every: 10_000
  episodes: 100
agent:
  rollout_steps: 4
  batch_size: 128
  updates_per_step: 0.5
  warmup_steps: 1_600
  buffer_size: 200_000
  gamma: 0.98
  n_step: 3
  tau: 0.01
  learning_rate: 2e-3
  network:
    hidden: [64, 64]
