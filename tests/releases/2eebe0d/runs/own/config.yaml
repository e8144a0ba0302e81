seed: 0
total_steps: 32
schedule_steps: 64
scale_with_ranks: false
run_dir: /srv/study/runs/own
resume: false
init_from: null
init_parts: null
max_minutes: null
hang_timeout: 300.0
device: auto
threads: 1
checksum_every: 100000
profile: false
config_dir: /srv/study/conf
ranks_per_job: null
hooks:
- _target_: study.Counting
  every: 16
tuned: none
agent:
  name: own
  _target_: study.Own
  rollout_steps: 4
  learning_rate: 0.01
  network:
    _target_: study.Narrow
    width: 4
env:
  id: study:Dot-v0
  count: 2
  backend: sync
  kwargs: {}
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
  suite: dots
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
