# @package _global_
total_steps: 50_000
log:
  every: 5_000
eval:
  every: 0
  episodes: 100
agent:
  rollout_steps: 32
  updates_per_step: 0.5
  buffer_size: 100_000
  batch_size: 128
  n_step: 5
  normalize_observations: true
  double_q: true
  target_every: 128
  final_epsilon: 0.04
  exploration_fraction: 0.16
  learning_rate: 1e-3
  schedule: linear
  network:
    hidden: [128, 128]
