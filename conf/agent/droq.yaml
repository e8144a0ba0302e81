# DroQ (Hiraoka et al. 2022): SAC with regularized critics that are updated many times per step.
defaults: [sac, _self_]

critic_dropout: 0.01
critic_layer_norm: true
actor_follows: mean
updates_per_step: 20
policy_delay: 20
warmup_steps: 5_000
