# @package _global_
# The settings of Mnih et al. (2015), with Adam and the schedules of Hessel et al. (2018).
total_steps: 10_000_000
eval:
  every: 500_000
  episodes: 8
  max_steps: 27_000
checkpoint:
  every: 1_000_000
agent:
  batch_size: 32
  warmup_steps: 20_000
  reward_clip: 1.0
  final_epsilon: 0.01
  target_every: 2_000
  learning_rate: 6.25e-5
  adam_epsilon: 1.5e-4
  network:
    hidden: []
