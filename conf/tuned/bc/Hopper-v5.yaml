# @package _global_
total_steps: 40_000
agent:
  learning_rate: 1e-3
  network:
    hidden: [128, 128]
