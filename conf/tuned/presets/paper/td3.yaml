# @package _global_
# Fujimoto et al. 2018, section 6.1. Its warm-up is 10,000 steps on HalfCheetah and Ant, and 1,000 elsewhere.
defaults: [/tuned/shared/_paper_off_policy@_global_, _self_]
agent:
  batch_size: 100
  warmup_steps: 10_000
  learning_rate: 1e-3
  tau: 0.005
  noise_std: 0.1
  network:
    hidden: [400, 300]
