# @package _global_
total_steps: 1_000_000
eval:
  episodes: 50
video:
  episodes: 4
agent:
  rollout_steps: 25
  batch_size: 512
  updates_per_step: 0.06
  warmup_steps: 4_000
  gamma: 0.97
  learning_rate: 1e-3
  tau: 0.01
  network:
    hidden: [256, 256, 256]
