# @package _global_
total_steps: 20_000
log:
  every: 2_000
eval:
  every: 10_000
  episodes: 50
video:
  episodes: 4
agent:
  rollout_steps: 10
  updates_per_step: 0.3
  warmup_steps: 800
  buffer_size: 200_000
  gamma: 0.95
  learning_rate: 2e-3
  tau: 0.02
  network:
    hidden: [64, 64]
