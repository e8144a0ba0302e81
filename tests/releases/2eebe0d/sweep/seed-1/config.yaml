seed: 1
total_steps: 32
schedule_steps: 64
scale_with_ranks: false
run_dir: /srv/study/sweep/seed-1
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
  name: ppo
  _target_: oarlock.agents.ppo.PPO
  optimizer: adam
  optimizer_kwargs: {}
  learning_rate: 0.0006
  schedule: linear
  rate_floor: 0.0
  rate_warmup_steps: 0
  restart_steps: 0
  restart_growth: 1.0
  max_grad_norm: 0.5
  weight_decay: 0.0
  l2: 0.0
  l2_to_initial: 0.0
  initial_refresh_steps: 0
  adam_epsilon: 1.0e-05
  rollout_steps: 8
  minibatch_size: 8
  epochs: 2
  gamma: 0.99
  gae_lambda: 0.95
  clip: 0.2
  value_clip: null
  value_weight: 0.5
  entropy_weight: 0.0
  entropy_floor: null
  target_kl: null
  normalize_advantages: true
  recompute_advantages: false
  scale_rewards: true
  reward_clip: null
  initial_std: 0.6
  normalize_observations: true
  observation_clip: 10.0
  critic: {}
  gradient_accumulation: 1
  rollouts_on_host: false
  segment_steps: 16
  memory: none
  memory_size: 64
  vtrace: false
  vtrace_rho_clip: 1.0
  vtrace_c_clip: 1.0
  priority_exponent: 0.0
  priority_correction: 0.6
  teachers: []
  teacher_steps: null
  teacher_fade: 0.65
  encoder: auto
  network:
    _target_: oarlock.networks.torso.Torso
    kind: mlp
    hidden:
    - 4
    activation: tanh
    initializer: orthogonal
    layer_norm: false
env:
  id: study:Dot-v0
  count: 2
  backend: sync
  kwargs:
    side: 4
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
