# What the off-policy agents share. A new agent's file starts from this one, and names its method.
_target_: oarlock.agents.off_policy.OffPolicy
method: null  # your own OffPolicyMethod, as MODULE.CLASS or {_target_: MODULE.CLASS, and its fields}

rollout_steps: 1  # per environment and iteration
batch_size: 256  # steps in each update
updates_per_step: 1.0  # per environment step of the whole job; any ratio works
updates_per_turn: null  # if set, it replaces updates_per_step
warmup_steps: 10_000  # of uniformly random actions and no updates
buffer_size: 1_000_000  # steps in the replay buffer
recency_steps: null  # a step's chance to be drawn falls with its age, to a tenth at about this age; null is uniform
gamma: 0.99  # the discount
n_step: 1  # rewards in each target
n_step_needs_termination: false  # each target has one reward until an episode has terminated
ignore_terminations: false  # true bootstraps through endings too
reward_clip: null  # the logs show raw rewards
scale_rewards: false  # so that discounted returns have a standard deviation of at most 1, and stay within ±5

priority_exponent: 0.0  # steps are drawn by their last TD error to this power; 0 draws all alike
priority_correction: 0.4  # the importance weights' exponent at the start; it rises to 1

memory: none  # or lstm or gru, which reads observations and actions, and which all networks share
memory_size: 64  # its units
segment_steps: 16  # with a memory, the consecutive steps that stay together in a minibatch
burn_in_steps: 8  # before a segment, which only bring the memory up to date
stored_state: true  # whether those start from the memory that the agent had when it acted, or from an empty one

demonstrations: null  # a Minari folder or id, whose episodes the agent learns from beside its own
demonstration_share: 0.5  # of each minibatch

her:  # hindsight replay; null turns it off
  strategy: auto  # future, final or episode; auto is future where the environment has goals, and off elsewhere
  k: 4  # relabelled rows for each one that keeps its goal
  candidates: 1  # steps drawn per row, of which one whose achieved goal is still to change is preferred
  motion_bonus: 0.0  # the share of a negative reward that a step is spared if it moves the achieved goal
  motion_bonus_steps: 200_000  # the step at which that bonus ends
  ends_on_success: false  # whether reaching a goal ends the episode, if the environment has no compute_terminated

tau: 0.005  # how far the target networks move towards the trained ones
target_every: 1  # in updates
target_range: null  # [lowest, highest] clips the critics' targets
policy_delay: 1  # critic updates for each of the actor's
averaged_share: 0.0  # evaluations and saved models average the weights over about this last share of the updates

critics: 2  # how many
actor_follows: min  # which of the critics' values the actor raises: min, mean or first
quantiles: 1  # per critic; 1 is a plain value
dropped_quantiles: 0  # per critic, from the top of the targets
critic_dropout: 0.0  # the share of a critic's units that are dropped
critic_action_scale: 1.0  # multiplies the Box actions that a critic reads
critic_layer_norm: false  # an older name for critic_network.layer_norm

normalize_observations: auto  # on for goal environments and for SimBa
observation_clip: 5.0  # in standard deviations
observation_min_std: 0.01  # a feature that varies less is divided by this
raw_observation_clip: null  # before normalizing

optimizer: adam  # or any of optax's, such as adamw, sgd, rmsprop, lamb, lion or muon
optimizer_kwargs: {}  # for optax; add one with +agent.optimizer_kwargs.NAME=VALUE
learning_rate: 3e-4  # at its peak
actor_learning_rate: null  # null is learning_rate
schedule: constant  # constant, linear or cosine; the last two fall to the floor at schedule_steps
rate_floor: 0.0  # as a share of the peak
rate_warmup_steps: 0  # over which the rate rises from a thousandth of itself
restart_steps: 0  # after which the schedule starts again, in place of spanning schedule_steps
restart_growth: 1.0  # each period between restarts, over the one before
max_grad_norm: null  # for each network, with the critics as one; null is no limit
weight_decay: 0.0  # decoupled, of the weight matrices
actor_weight_decay: null  # null is weight_decay
project_weights: false  # rescales each hidden unit's incoming weights to length 1 after every step
l2: 0.0  # the penalty on the weight matrices' squares
actor_l2: null  # null is l2
l2_to_initial: 0.0  # the penalty on their squared distance from their initial values
initial_refresh_steps: 0  # how often those values move a tenth of the way to the present ones
adam_epsilon: 1e-8  # added to Adam's divisor

encoder: auto  # of images, shared by all networks: nature, impala, small, none (flattened), auto (by their size), or {_target_: a Flax module}
network:  # the actor and each critic have one
  _target_: oarlock.networks.torso.Torso
  kind: mlp  # simba, or sphere
  hidden: [256, 256]  # the layers' widths
  activation: relu  # tanh, relu, elu, gelu or silu
  initializer: uniform  # orthogonal or uniform
  layer_norm: false  # before each activation of an mlp
critic_network:  # where a critic's hidden layers differ from network; null is no difference
  _target_: null
  kind: null
  hidden: null
  activation: null
  initializer: null
  layer_norm: null
critic_only: []  # the entries of a Dict observation that the actor never sees
