# TD3 (Fujimoto et al. 2018): DDPG with two critics, smoothed targets and a delayed actor.
defaults: [ddpg, _self_]

critics: 2
actor_follows: first
policy_delay: 2
target_every: 2
target_noise_std: 0.2
