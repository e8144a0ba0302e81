# @package _global_
# The protocol of Plappert et al. 2018 for the Fetch tasks, with sizes per rank. The paper has 19 ranks:
#   mpirun -n 19 python train.py agent=ddpg_plappert env=FetchPush-v4
# An iteration is its cycle, and a log row its epoch of 50 cycles. The step and episode counts are those of 19 ranks.
defaults: [ddpg@agent, _self_]

scale_with_ranks: true
total_steps: 4_750_000
env:
  count: 2
log:
  every: 95_000
eval:
  every: 95_000
  episodes: 190
agent:
  rollout_steps: 50
  updates_per_turn: 40
  warmup_steps: 0
  gamma: 0.98
  tau: 0.05
  target_every: 40
  target_range: [-50, 0]
  raw_observation_clip: 200
  learning_rate: 1e-3
  noise_std: 0.2
  random_actions: 0.3
  action_penalty: 1.0
  network:
    hidden: [256, 256, 256]
