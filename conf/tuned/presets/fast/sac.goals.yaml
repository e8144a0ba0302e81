# @package _global_
defaults: [/tuned/shared/_fetch@_global_, _self_]
total_steps: 500_000
agent:
  updates_per_step: 0.2
  n_step: 3
  tau: 0.02
  policy_delay: 2
  critics: 1
  # Until an object has moved, the critics' slopes are noise. A cold actor follows them, away from the object.
  temperature: 0.1
  learn_temperature: false
  backup_entropy: false  # or carrying an object, which takes steady actions, is valued below leaving it alone
  noise_hold_steps: 16
  her:
    k: 1
    candidates: 3
    motion_bonus: 0.7
    motion_bonus_steps: 250_000
  network:
    kind: sphere
    hidden: [128, 128, 128]
