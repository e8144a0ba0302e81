# @package _global_
# A search with Optuna. Its objective is each run's final evaluation.
#   mpirun -n 2 oarlock train -m --config-dir conf +search=docking env=docking:Docking-v0 ranks_per_job=1
defaults:
  - override /hydra/sweeper: optuna

total_steps: 20_480
video:
  enabled: false

hydra:
  sweeper:
    direction: maximize
    n_trials: 12
    n_jobs: 2  # chosen at a time, and so able to run side by side
    params:
      agent.learning_rate: tag(log, interval(1e-4, 1e-2))
      agent.gamma: choice(0.9, 0.95, 0.99)
