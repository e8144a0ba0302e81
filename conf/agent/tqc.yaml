# TQC (Kuznetsov et al. 2020): SAC with critics that learn quantiles, the highest of which are dropped.
# The paper has 5 critics of three layers of 512; this costs about as much as SAC's networks.
defaults: [sac, _self_]

quantiles: 25
dropped_quantiles: 2
actor_follows: mean
