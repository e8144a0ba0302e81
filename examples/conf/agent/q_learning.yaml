defaults: [_off_policy, _self_]

method:
  _target_: q_learning.DoubleDQN
  final_epsilon: 0.05

critics: 1
rollout_steps: 4
batch_size: 128
updates_per_step: 0.25
warmup_steps: 1000
n_step: 3
tau: 0.02
learning_rate: 1e-3
schedule: linear
network:
  hidden: [64, 64]
  layer_norm: true  # without it, the values grow without bound on CartPole
