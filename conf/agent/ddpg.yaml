# Deep deterministic policy gradient (Lillicrap et al. 2016). Action bounds count as -1 and 1.
defaults: [_off_policy, _self_]
_target_: oarlock.agents.ddpg.DDPG

critics: 1  # how many
noise_std: 0.1  # of the exploring actions
noise_correlation: 0.0  # between one step's noise and the next; 0.85 is the paper's Ornstein-Uhlenbeck process
random_actions: 0.0  # the share of exploring actions that are uniformly random
action_penalty: 0.0  # on the mean squared action
target_actor: true  # whether the critics' targets use a slowly following actor
target_noise_std: 0.0  # on the action in the critics' targets
target_noise_clip: 0.5  # the largest such noise
