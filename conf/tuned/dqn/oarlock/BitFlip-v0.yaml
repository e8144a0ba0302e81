# @package _global_
total_steps: 10_000
log:
  every: 1_000
eval:
  every: 0
  episodes: 100
video:
  enabled: false
agent:
  rollout_steps: 5
  batch_size: 128
  updates_per_step: 0.5
  warmup_steps: 400
  gamma: 0.9
  target_range: [-10, 0]
  double_q: true
  dueling: true
  target_every: 40
  learning_rate: 2e-3
  schedule: linear
  network:
    hidden: [256]
