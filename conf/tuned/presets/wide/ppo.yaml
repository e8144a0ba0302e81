# @package _global_
total_steps: 2_000_000
env:
  count: 128
  stagger: auto  # or else all steps of an iteration come from the same part of an episode
agent:
  rollout_steps: 32
  minibatch_size: 1024
  learning_rate: 2e-3
  value_weight: 0.25
  recompute_advantages: true
  initial_std: 0.5
