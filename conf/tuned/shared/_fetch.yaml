# @package _global_
total_steps: 500_000
eval:
  episodes: 50
video:
  episodes: 4
agent:
  rollout_steps: 25
  batch_size: 256
  updates_per_step: 0.2
  n_step: 3
  warmup_steps: 4_000
  gamma: 0.95
  learning_rate: 1e-3
  tau: 0.02
  policy_delay: 2
  her:
    k: 1
    candidates: 3
    motion_bonus: 0.7
    motion_bonus_steps: 250_000
  network:
    kind: sphere
    hidden: [128, 128, 128]
