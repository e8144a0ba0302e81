# Sizes and periods are global, for the whole job. Periods count environment steps, and 0 turns one off.
defaults:
  - _self_
  - agent: ppo
  - optional env: Pendulum-v1
  - optional tuned: ${agent}/${env}

preset: null  # takes the tuned file's place; fast saves wall time, wide is for 32 ranks and more, and paper has the published settings
seed: 0  # every random number follows from it
total_steps: 1_000_000  # environment steps of the whole job
schedule_steps: null  # the span of all schedules; null is total_steps, also when a resume raises that
scale_with_ranks: false  # true reads env.count, batch sizes and buffer sizes as per rank
shards: null  # N gives the same bits on any number of ranks up to N, at some cost in speed; it must divide env.count
run_dir: null  # null is runs/<env>/<agent>/<time>-<short id>
resume: false  # go on from run_dir's newest whole checkpoint, with its saved config as the base
trust: false  # true, if typed, imports modules that lie in the run or the models being opened, too
init_from: null  # a model whose weights a new run starts from
init_parts: null  # such as [actor]; null takes all
max_minutes: null  # save and stop before this wall time
hang_timeout: 300  # seconds without progress on a rank before the job is ended; 0 is never
device: auto  # auto, cpu or gpu
gpu_deterministic: true  # false lets XLA tune its GPU kernels, which may be faster, and makes a resume inexact
allreduce: auto  # where gradients are summed: host is by MPI, device by JAX's collectives, and auto is device if each rank has a GPU to itself
threads: null  # per rank; null is the smallest share of a node's cores that any rank has
checksum_every: 100_000  # how often the ranks compare their copies of the shared state
profile: false  # true writes a trace of three iterations of rank 0
config_dir: null  # a folder of your own configs, searched before these; the same as --config-dir
ranks_per_job: null  # in a sweep, jobs run side by side on this many ranks each; null is all ranks
hooks: []  # your own periodic work; each is {_target_: a class or a function, and its arguments}

agent:
  name: ${hydra:runtime.choices.agent}  # follows agent=NAME

env:
  id: ${hydra:runtime.choices.env}  # follows env=ID
  count: 8  # environments in the whole job
  backend: sync  # in the rank itself; or process, envpool or jax
  workers: null  # per rank: processes, or EnvPool's threads; null follows from its cores and environments
  preprocess: true  # gives Atari games the standard frame skip, grey 84 x 84 frames and a stack of 4
  press_fire: false  # true begins each episode of an Atari game with FIRE
  exclusive: false  # true is for a simulator that exists once: training closes it while evaluation uses it
  identify: false  # true gives each instance its slot and role as keyword arguments, say to choose a port
  masks: true  # false ignores an action_mask in the info, and takes one in the observation for a feature
  state: false  # true adds the state() of an environment of many agents to each observation, as the entry `state`
  stagger: false  # true cuts each first episode at a random step within the time limit, a number within that, and auto is true where that can be done
  level_seed: null  # level k is the episode with this seed plus k; null is the run's seed, if levels are set
  levels: null  # how many levels training has; null is no end of them
  eval_levels: null  # how many evaluation has, all unseen in training; 0 is the training levels
  dataset: null  # a Minari folder or id that bc, iql or a world model learns from, in place of collecting; env=none needs one
  kwargs: {}  # for gymnasium.make; add one with +env.kwargs.NAME=VALUE. A tuple is typed (3,4), or {_tuple_: [3, 4]} in a file
  wrappers: []  # each is {_target_: a Gymnasium wrapper class, and its arguments}
  train_wrappers: []  # further wrappers for training alone, such as reward shaping

curriculum:  # tasks or buckets switch it on; with both, every combination is a task
  tasks: {}  # by name, each an id or {env: ID, kwargs: {...}, weight: 1}
  buckets: {}  # by keyword argument, each a list of values or {range: [low, high], bins: N}
  sampling: weighted  # or progress, which favours the tasks whose scores are moving, or in_turn
  rule: null  # MODULE.FUNCTION of the steps so far and the tasks' scores, which gives the next task's name, or weights by name
  score_range: null  # the returns that score 0 and 1; null takes the success, or else the return as it is
  uniform_share: 0.25  # of the episodes, which progress leaves to the weights
  rate: 0.1  # of the fast and the slow average of a task's score
  smoothing: 0.05  # the lower, the more that a change in a low score counts
  window: 25  # the newest episodes, whose mean is a task's score
  refresh: 10  # new episodes of some task, after which the probabilities move

log:
  every: 10_000  # steps between rows
  formats: [stdout, csv, tensorboard]  # also: json, wandb
  wandb_finish_seconds: 60  # how long a job that has ended waits for W&B; at most 500
  wandb_models: last  # uploads the best and the final model; all adds those of checkpoint.model_every
  info: null  # how fields of info become env/NAME for an episode, as in {speed: max}: sum, mean, max, min or last
  sinks: []  # your own destinations for rows; each is {_target_: a class, and its arguments}

eval:
  every: 50_000  # a finished run is evaluated in any case
  episodes: 20  # 0 turns these and their videos off
  max_steps: 10_000  # where episodes are cut in an environment that has no time limit
  sample: false  # true draws actions from the policy, in place of the greedy ones
  search: 0  # simulations of a tree search before each step, for PPO in a JAX environment
  suite: null  # a suite's file, or its name in a config directory; it is played at every evaluation
  replays: 0  # how many of each evaluation's episodes are recorded in replays/

video:
  enabled: true  # films the last evaluation
  every: 0  # steps between earlier videos
  episodes: 1  # in each video

checkpoint:
  every: 100_000  # a finished or stopped run is saved in any case
  keep: 2  # how many of the newest stay
  replay: true  # false makes checkpoints small, and resuming an off-policy run inexact
  model_every: 0  # steps between further models, which all stay in models/

wandb:  # for wandb.init; add other arguments with +wandb.NAME=VALUE
  project: oarlock  # the W&B project
  entity: null  # a user or team; null is W&B's own setting
  group: null  # a name for related runs
  tags: null  # a list
  mode: null  # online or offline; null is W&B's own setting
