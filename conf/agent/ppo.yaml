# Proximal policy optimization (Schulman et al. 2017).
_target_: oarlock.agents.ppo.PPO

rollout_steps: 256  # per environment and turn
minibatch_size: 256
epochs: 10
gamma: 0.99
gae_lambda: 0.95
clip: 0.2
value_clip: null  # how far a value may move from its estimate at collection
value_weight: 0.5
entropy_weight: 0.0
target_kl: null  # skips a turn's remaining epochs once the KL of the whole job passes this
normalize_advantages: true
recompute_advantages: false  # before each epoch, from the critic as it is then
scale_rewards: true  # by the standard deviation of the discounted return
reward_clip: null  # before scaling; the logs show raw rewards
initial_std: 0.6  # of Box actions, whose bounds count as -1 and 1

normalize_observations: true
observation_clip: 10.0  # in standard deviations

learning_rate: 6e-4
schedule: linear  # constant, linear or cosine; the last two fall to 0 at schedule_steps
max_grad_norm: 0.5
weight_decay: 0.0
adam_epsilon: 1e-5
rollouts_on_host: false  # true sends observations to a GPU one minibatch at a time

encoder: auto  # of images, shared by all networks: nature, impala, small, none (flattened) or auto (by their size)
network:  # the actor and the critic have one each
  _target_: oarlock.networks.torso.Torso
  kind: mlp  # or simba
  hidden: [64, 64]
  activation: tanh
  initializer: orthogonal
  layer_norm: false
