# Rainbow (Hessel et al. 2018): DQN with double Q, dueling streams, 3-step returns, atoms and priorities.
# It explores by epsilon, where the paper has noisy layers.
defaults: [dqn, _self_]
tuned_like: dqn

double_q: true
dueling: true
n_step: 3
atoms: 51
scale_rewards: true  # so that the atoms suit any task
atom_range: [-5.0, 5.0]
priority_exponent: 0.5
