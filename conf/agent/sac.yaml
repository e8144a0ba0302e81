# Soft actor-critic (Haarnoja et al. 2018), for Box and Discrete actions.
defaults: [_off_policy, _self_]
_target_: oarlock.agents.sac.SAC

temperature: 1.0  # at the start, or for good
learn_temperature: true  # so that the entropy meets target_entropy
target_entropy: null  # null is minus the number of action dimensions, or half of the most that Discrete allows
temperature_learning_rate: null  # null is learning_rate
