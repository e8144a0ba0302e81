# @package _global_
defaults: [/tuned/shared/_ppo_jax_physics@_global_, _self_]
