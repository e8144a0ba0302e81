# @package _global_
defaults: [/tuned/shared/_fetch@_global_, _self_]
agent:
  critics: 1
  # Until an object has moved, the critics' slopes are noise. A cold actor follows them, away from the object.
  temperature: 0.1
  learn_temperature: false
  backup_entropy: false  # or carrying an object, which takes steady actions, is valued below leaving it alone
  noise_hold_steps: 16
