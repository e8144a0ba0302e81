# @package _global_
total_steps: 1_000_000
eval:
  episodes: 50
video:
  episodes: 4
agent:
  rollout_steps: 25
  batch_size: 256
  updates_per_step: 0.1
  n_step: 2
  her:
    candidates: 10
  warmup_steps: 4_000
  gamma: 0.95
  learning_rate: 1e-3
  tau: 0.01
  network:
    hidden: [256, 256, 256]
