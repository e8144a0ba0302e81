_target_: study.Own
rollout_steps: 4
learning_rate: 1e-2
network: {_target_: study.Narrow, width: 4}
