# @package _global_
eval:
  every: 500_000
  episodes: 8
  max_steps: 27_000
agent:
  batch_size: 64
  updates_per_step: 0.25
  warmup_steps: 20_000
  buffer_size: 100_000
  reward_clip: 1.0
  temperature: 0.02
  network:
    hidden: [256]
