# Proximal policy optimization (Schulman et al. 2017).
_target_: oarlock.agents.ppo.PPO
method: null  # your own subclass of ProximalPolicyOptimization, as MODULE.CLASS or {_target_: MODULE.CLASS, and its fields}

rollout_steps: 256  # per environment and iteration
minibatch_size: 256  # steps in each update
epochs: 10  # passes over an iteration's steps
gamma: 0.99  # the discount
gae_lambda: 0.95  # of generalized advantage estimation
clip: 0.2  # how far the probability ratio may move from 1
value_clip: null  # how far a value may move from its estimate at collection
value_weight: 0.5  # of half the squared value error
entropy_weight: 0.0  # of the entropy bonus
entropy_floor: null  # a step whose entropy is below this costs the difference
target_kl: null  # skips an iteration's remaining epochs once the KL of the whole job passes this
normalize_advantages: true  # within each minibatch
recompute_advantages: false  # before each epoch, from the critic as it is then
scale_rewards: true  # by the standard deviation of the discounted return
reward_clip: null  # before scaling; the logs show raw rewards
initial_std: 0.6  # of Box actions, whose bounds count as -1 and 1

normalize_observations: true  # by their running mean and variance
observation_clip: 10.0  # in standard deviations

optimizer: adam  # or any of optax's, such as adamw, sgd, rmsprop, lamb, lion or muon
optimizer_kwargs: {}  # for optax; add one with +agent.optimizer_kwargs.NAME=VALUE
learning_rate: 6e-4  # at its peak
schedule: linear  # constant, linear or cosine; the last two fall to the floor at schedule_steps
rate_floor: 0.0  # as a share of the peak
rate_warmup_steps: 0  # over which the rate rises from a thousandth of itself
restart_steps: 0  # after which the schedule starts again, in place of spanning schedule_steps
restart_growth: 1.0  # each period between restarts, over the one before
max_grad_norm: 0.5  # over all of an optimizer's networks together; null is no limit
weight_decay: 0.0  # decoupled, of the weight matrices
project_weights: false  # rescales each hidden unit's incoming weights to length 1 after every step
l2: 0.0  # the penalty on the weight matrices' squares
l2_to_initial: 0.0  # the penalty on their squared distance from their initial values
initial_refresh_steps: 0  # how often those values move a tenth of the way to the present ones
adam_epsilon: 1e-5  # added to Adam's divisor
critic: {}  # any of the keys from optimizer to here, which give the critic an optimizer of its own
gradient_accumulation: 1  # the pieces that a minibatch is computed in, to save memory
rollouts_on_host: false  # true sends observations to a GPU one minibatch at a time

memory: none  # or lstm or gru, which the actor and the critic share
memory_size: 64  # its units
segment_steps: 16  # consecutive steps that stay together, with memory, V-trace or priorities
vtrace: false  # corrects each minibatch's advantages for how far the policy has moved
vtrace_rho_clip: 1.0  # of the probability ratio on each step's error
vtrace_c_clip: 1.0  # of the ratio on the later steps' errors
priority_exponent: 0.0  # segments are drawn by their summed absolute advantage to this power; 0 shuffles
priority_correction: 0.6  # the importance weights' exponent at the start

teachers: []  # models to imitate; each is a model, or {model: MODEL, action_weight: 1, value_weight: 1}
teacher_steps: null  # when their weight reaches 0; null is schedule_steps
teacher_fade: 0.65  # the last share of those steps, over which it falls

encoder: auto  # of images, shared by all networks: nature, impala, small, none (flattened), auto (by their size), or {_target_: a Flax module}
network:  # the actor and the critic have one each
  _target_: oarlock.networks.torso.Torso
  kind: mlp  # simba, or sphere
  hidden: [64, 64]  # the layers' widths
  activation: tanh  # tanh, relu, elu, gelu or silu
  initializer: orthogonal  # orthogonal or uniform
  layer_norm: false  # before each activation of an mlp
critic_network:  # where a critic's hidden layers differ from network; null is no difference
  _target_: null
  kind: null
  hidden: null
  activation: null
  initializer: null
  layer_norm: null
critic_only: []  # the entries of a Dict observation that the actor never sees
