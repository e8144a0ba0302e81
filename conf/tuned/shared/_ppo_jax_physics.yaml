# @package _global_
# Sizes for a CPU. A GPU wants thousands of environments, with minibatches and periods to match.
total_steps: 1_048_576
log:
  every: 65_536
eval:
  every: 0
env:
  backend: jax
  count: 128
agent:
  rollout_steps: 32
  minibatch_size: 512
  epochs: 4
  learning_rate: 1e-3
