# @package _global_
# Small networks and few updates, made stable by the parts of SimbaV2, XQC, FlashSAC and WarpSAC.
total_steps: 600_000
env:
  stagger: auto
agent:
  rollout_steps: 2
  batch_size: 128
  updates_per_step: 0.5
  warmup_steps: 4_000
  recency_steps: 80_000
  n_step: 3
  n_step_needs_termination: true  # robots that can fall learn much sooner with 3, and HalfCheetah ends higher with 1
  scale_rewards: true
  normalize_observations: true
  observation_min_std: 0.2
  critic_action_scale: 3.0
  tau: 0.01
  policy_delay: 2
  averaged_share: 0.025
  learning_rate: 1e-3
  schedule: cosine  # projected weights never grow, so only a falling rate lets them settle
  rate_floor: 0.05
  project_weights: true
  temperature: 0.01
  target_entropy_scale: 0.5
  atoms: 51
  noise_hold_steps: 16
  network:
    kind: sphere
    hidden: [128, 128]
