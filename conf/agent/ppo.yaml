# Proximal policy optimization (Schulman et al. 2017).
_target_: oarlock.agents.ppo.PPO

rollout_steps: 256  # per environment and turn
minibatch_size: 256  # steps in each update
epochs: 10  # passes over a turn's steps
gamma: 0.99  # the discount
gae_lambda: 0.95  # of generalized advantage estimation
clip: 0.2  # how far the probability ratio may move from 1
value_clip: null  # how far a value may move from its estimate at collection
value_weight: 0.5  # of half the squared value error
entropy_weight: 0.0  # of the entropy bonus
target_kl: null  # skips a turn's remaining epochs once the KL of the whole job passes this
normalize_advantages: true  # within each minibatch
recompute_advantages: false  # before each epoch, from the critic as it is then
scale_rewards: true  # by the standard deviation of the discounted return
reward_clip: null  # before scaling; the logs show raw rewards
initial_std: 0.6  # of Box actions, whose bounds count as -1 and 1

normalize_observations: true  # by their running mean and variance
observation_clip: 10.0  # in standard deviations

learning_rate: 6e-4  # Adam's, at the start
schedule: linear  # constant, linear or cosine; the last two fall to 0 at schedule_steps
max_grad_norm: 0.5  # over all networks together; null is no limit
weight_decay: 0.0  # decoupled, of the weight matrices
adam_epsilon: 1e-5  # added to Adam's divisor
rollouts_on_host: false  # true sends observations to a GPU one minibatch at a time

encoder: auto  # of images, shared by all networks: nature, impala, small, none (flattened) or auto (by their size)
network:  # the actor and the critic have one each
  _target_: oarlock.networks.torso.Torso
  kind: mlp  # or simba
  hidden: [64, 64]  # the layers' widths
  activation: tanh  # tanh, relu, elu, gelu or silu
  initializer: orthogonal  # orthogonal or uniform
  layer_norm: false  # before each activation of an mlp
