# @package _global_
total_steps: 8_388_608
log:
  every: 131_072
eval:
  every: 0
checkpoint:
  every: 2_097_152
video:
  episodes: 3
env:
  backend: jax
  count: 64
agent:
  rollout_steps: 128
  minibatch_size: 1024
  epochs: 4
  entropy_weight: 0.05  # with 0.01, the policy settles at a score of about 25
  learning_rate: 5e-3
  normalize_observations: false
  scale_rewards: false
  encoder: none
  network:
    activation: relu
