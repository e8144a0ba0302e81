# Behaviour cloning, from env.dataset alone. A step is one update. The keys for critics and collecting have no effect.
defaults: [_off_policy, _self_]
_target_: oarlock.agents.offline.BC

rollout_steps: 25  # times env.count: the steps of an iteration
warmup_steps: 0  # before the first update
her:
  k: 0  # above 0, it also clones actions towards the goals that they happened to reach
normalize_observations: true  # by the dataset's statistics
schedule: cosine  # constant, linear or cosine
learning_rate: 1e-3  # at its peak
