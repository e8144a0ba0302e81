# @package _global_
defaults: [/tuned/shared/_fetch@_global_, _self_]
agent:
  updates_per_step: 0.2
  n_step: 3
  tau: 0.02
  policy_delay: 2
  # Until an object has moved, the critics' slopes are noise. A cold actor follows them, away from the object.
  temperature: 0.15
  learn_temperature: false
  noise_hold_steps: 16
  network:
    kind: sphere
    hidden: [128, 128, 128]
