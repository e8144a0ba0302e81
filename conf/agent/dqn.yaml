# Deep Q-networks (Mnih et al. 2015), for one Discrete action. The keys for an actor have no effect.
defaults: [_off_policy, _self_]
_target_: oarlock.agents.dqn.DQN

initial_epsilon: 1.0  # the share of exploring actions that are uniformly random
final_epsilon: 0.05  # to which that falls, linearly
exploration_fraction: 0.1  # the share of schedule_steps that this takes
double_q: false  # true lets the trained critics choose the next action, and the target critics value it
dueling: false  # true gives a critic one network for the state's value, and one for the actions' advantages
huber_delta: 1.0  # the error beyond which the loss grows linearly; null is the squared error
atoms: 1  # above 1, each critic gives a distribution over this many returns, in place of one value
atom_range: [-10.0, 10.0]  # the lowest and the highest of those returns

critics: 1  # with several, actions follow their mean, and targets their minimum
batch_size: 64  # steps in each update
updates_per_step: 0.25  # per environment step of the whole job; any ratio works
warmup_steps: 1_000  # of uniformly random actions and no updates
tau: 1.0  # 1 copies the trained critics to the target ones
target_every: 250  # in updates
max_grad_norm: 10.0  # null is no limit
