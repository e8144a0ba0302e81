# @package _global_
# Lillicrap et al. 2016, section 7. Its networks also have batch norm, for which normalized observations stand in, and
# its critic takes the action at the second layer. It states no warm-up.
defaults: [/tuned/shared/_paper_off_policy@_global_, _self_]
agent:
  batch_size: 64
  warmup_steps: 1_000
  learning_rate: 1e-3
  actor_learning_rate: 1e-4
  l2: 0.0025  # its decay of 0.01, beside half the squared error
  actor_l2: 0.0
  tau: 0.001
  noise_correlation: 0.85  # theta = 0.15
  noise_std: 0.38  # to which sigma = 0.2 settles
  normalize_observations: true
  network:
    hidden: [400, 300]
