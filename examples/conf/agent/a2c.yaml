_target_: a2c.A2C

rollout_steps: 16
gamma: 0.98
gae_lambda: 0.95
entropy_weight: 0.0
learning_rate: 3e-3

network:
  _target_: gated.Gated
  width: 32
