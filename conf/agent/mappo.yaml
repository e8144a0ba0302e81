# @package _global_
# Multi-agent PPO (Yu et al. 2022): the agents share one policy, and its critic also reads the environment's state().
defaults: [ppo@agent, _self_]

env:
  state: true
agent:
  tuned_like: ppo
  critic_only: [state]
