seed: 0
total_steps: 32
schedule_steps: 64
scale_with_ranks: false
run_dir: /srv/study/runs/ddpg
resume: false
init_from: null
init_parts: null
max_minutes: null
hang_timeout: 300.0
device: auto
threads: 1
checksum_every: 100000
profile: false
config_dir: null
ranks_per_job: null
hooks: []
tuned: none
agent:
  name: ddpg
  _target_: oarlock.agents.ddpg.DDPG
  rollout_steps: 4
  batch_size: 6
  updates_per_step: 0.25
  updates_per_turn: null
  warmup_steps: 16
  buffer_size: 40
  gamma: 0.99
  n_step: 1
  ignore_terminations: false
  reward_clip: null
  her:
    _target_: oarlock.replay.hindsight.Hindsight
    strategy: auto
    k: 4.0
    candidates: 1
    ends_on_success: false
  tau: 0.005
  target_every: 1
  target_range: null
  policy_delay: 1
  critics: 1
  actor_follows: min
  quantiles: 1
  dropped_quantiles: 0
  critic_dropout: 0.0
  critic_layer_norm: false
  normalize_observations: auto
  observation_clip: 5.0
  raw_observation_clip: null
  learning_rate: 0.0003
  actor_learning_rate: null
  schedule: constant
  max_grad_norm: null
  weight_decay: 0.0
  actor_weight_decay: null
  adam_epsilon: 1.0e-08
  encoder: auto
  network:
    _target_: oarlock.networks.torso.Torso
    kind: mlp
    hidden:
    - 4
    activation: relu
    initializer: uniform
    layer_norm: false
  noise_std: 0.1
  noise_correlation: 0.8
  random_actions: 0.0
  action_penalty: 0.0
  target_actor: true
  target_noise_std: 0.0
  target_noise_clip: 0.5
env:
  id: Pendulum-v1
  count: 2
  backend: sync
  kwargs:
    max_episode_steps: 7
  wrappers: []
  workers: null
  preprocess: true
  masks: true
  stagger: false
  level_seed: null
  levels: null
  eval_levels: null
  dataset: null
curriculum:
  tasks: {}
  buckets: {}
  sampling: weighted
  score_range: null
  uniform_share: 0.25
  rate: 0.1
  smoothing: 0.05
  window: 25
  refresh: 10
log:
  every: 16
  formats:
  - csv
  wandb_finish_seconds: 60.0
  sinks: []
eval:
  every: 32
  episodes: 2
  max_steps: 10000
  sample: false
  search: 0
  suite: null
video:
  enabled: false
  every: 0
  episodes: 1
checkpoint:
  every: 100000
  keep: 1
  replay: true
wandb:
  project: oarlock
  entity: null
  group: null
  tags: null
  mode: null
