# Implicit Q-learning (Kostrikov et al. 2022), from env.dataset alone. A step is one update.
defaults: [_off_policy, _self_]
_target_: oarlock.agents.offline.IQL

expectile: 0.7  # of the actions' values that V learns; 0.5 is their mean, and near 1 their best
inverse_temperature: 3.0  # how much more a better action counts, per unit of reward; 0 is behaviour cloning
max_weight: 100.0  # the most that an action counts

rollout_steps: 25  # times env.count: the steps of an iteration
warmup_steps: 0  # before the first update
normalize_observations: true  # by the dataset's statistics
