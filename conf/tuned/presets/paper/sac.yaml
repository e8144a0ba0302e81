# @package _global_
# Haarnoja et al. 2018 (arXiv:1812.05905), table 1. It states no warm-up, so that is the one of DroQ's paper.
defaults: [/tuned/shared/_paper_off_policy@_global_, _self_]
agent:
  batch_size: 256
  warmup_steps: 5_000
  learning_rate: 3e-4
  tau: 0.005
  network:
    hidden: [256, 256]
