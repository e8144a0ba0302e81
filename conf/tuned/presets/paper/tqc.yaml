# @package _global_
# Kuznetsov et al. 2020. It drops 2 quantiles for each critic, except 5 on Hopper and 0 on HalfCheetah.
defaults: [/tuned/presets/paper/sac@_global_, _self_]
agent:
  critics: 5
  quantiles: 25
  dropped_quantiles: 2
  critic_network:
    hidden: [512, 512, 512]
