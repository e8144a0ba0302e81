# Soft actor-critic (Haarnoja et al. 2018), for Box and Discrete actions.
defaults: [_off_policy, _self_]
_target_: oarlock.agents.sac.SAC

temperature: 1.0  # at the start, or for good
learn_temperature: true  # so that the entropy meets target_entropy
target_entropy: null  # null is minus the number of action dimensions, or half of the most that Discrete allows
target_entropy_scale: 1.0  # multiplies that default, for Box actions
temperature_learning_rate: null  # null is learning_rate
backup_entropy: true  # false leaves the entropy out of the critics' targets, so that only the actor seeks it
atoms: 1  # above 1, each critic gives a distribution over this many returns, in place of one value
atom_range: [-5.0, 5.0]  # the lowest and the highest of those returns; these suit scale_rewards
noise_hold_steps: 1  # the most steps for which exploring Box actions keep their noise
