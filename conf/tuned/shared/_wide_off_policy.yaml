# @package _global_
env:
  count: 64
  stagger: auto  # or else all new steps come from the same part of an episode
agent:
  batch_size: 1024
  updates_per_step: 0.0625
  gamma: 0.98  # a shorter horizon, and quicker targets, let values settle in fewer updates
  tau: 0.04
  network:
    hidden: [128, 128]  # a quarter of the usual weights for each allreduce to carry
