seed: 0
total_steps: 32
schedule_steps: 64
scale_with_ranks: false
run_dir: /srv/study/runs/diamond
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
  name: diamond
  _target_: oarlock.agents.diamond.settings.Diamond
  rollout_steps: 16
  epsilon: 0.01
  ends_on_life_loss: false
  first_steps:
  - 32
  - 32
  first_rewards: 10
  final_epochs: 0
  updates_between_saves: 1200
  held_out_every: 20
  test_every: 0
  model_free: false
  batch_size: 4
  frame_size: null
  past_frames: 2
  autoregressive_steps: 0
  horizon: 2
  gamma: 0.985
  return_lambda: 0.95
  entropy_weight: 0.001
  adam_epsilon: 0.0001
  sampler:
    steps: 1
    method: euler
    sigma_range:
    - 0.002
    - 5.0
    initial_std: 1.0
    churn: 0.0
    churn_range:
    - 0.0
    - 100.0
    churn_noise: 1.0
  denoiser:
    start_step: 0
    first_updates: 1
    updates: 1
    learning_rate: 0.0001
    warmup_updates: 100
    max_grad_norm: 1.0
    weight_decay: 0.01
    gradient_accumulation: 1
    channels:
    - 4
    blocks: 1
    attention: false
    conditioning: 4
    offset_noise: 0.3
    log_sigma_mean: -0.4
    past_noise: null
  upsampler:
    start_step: 0
    first_updates: 10000
    updates: 400
    learning_rate: 0.0001
    warmup_updates: 100
    max_grad_norm: 1.0
    weight_decay: 0.01
    gradient_accumulation: 1
    channels:
    - 32
    - 32
    - 64
    blocks: 2
    attention: false
    conditioning: 128
    offset_noise: 0.1
    log_sigma_mean: -1.2
    past_noise: null
    enabled: false
  reward:
    start_step: 0
    first_updates: 1
    updates: 1
    learning_rate: 0.0001
    warmup_updates: 100
    max_grad_norm: 100.0
    weight_decay: 0.01
    gradient_accumulation: 1
    channels:
    - 4
    blocks: 1
    attention: false
    conditioning: 4
    memory_size: 4
    centered: false
  actor:
    start_step: 0
    first_updates: 1
    updates: 1
    learning_rate: 0.0001
    warmup_updates: 100
    max_grad_norm: 100.0
    weight_decay: 0.0
    gradient_accumulation: 1
    channels:
    - 4
    pooling: true
    memory_size: 4
    centered: false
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
