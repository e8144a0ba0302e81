# @package _global_
defaults: [/tuned/ddpg/FetchPickAndPlace-v4@_global_, _self_]
