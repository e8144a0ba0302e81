# @package _global_
agent:
  learning_rate: 1e-3
