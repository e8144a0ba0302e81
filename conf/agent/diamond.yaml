# DIAMOND (Alonso et al. 2024), with the paper's settings for Atari 100k. An epoch is an iteration, then each network's updates.
_target_: oarlock.agents.diamond.settings.Diamond

rollout_steps: 10  # per environment and epoch
epsilon: 0.01  # the share of random actions while collecting
ends_on_life_loss: false  # stored episodes also end where the info's lives fall
first_steps: [5000, 10_000]  # the fewest and the most steps before the first epoch
first_rewards: 10  # between those, it waits for this many rewards whose sign is not the commonest
final_epochs: 50  # after the last step, with no collecting
updates_between_saves: 1200  # an iteration with more than these pauses, to be saved or stopped
held_out_every: 20  # one episode in this many is kept for tests; 0 is none
test_every: 1000  # steps between tests
model_free: false  # true trains only the actor-critic, on each iteration of horizon real steps
cache_gib: 1.0  # of an env.dataset's frames, which each rank keeps in memory; the rest go to a scratch file
scratch_dir: null  # the folder of that file, best on the node's own disk; null is the temporary folder
offload_idle: false  # true keeps a network and its optimizer in host memory while no update needs it

batch_size: 32  # windows in each update of any network
frame_size: null  # [height, width] that frames are resized to for the networks
past_frames: 4  # that the next one is made from
autoregressive_steps: 1  # further frames that the denoiser learns to make from its own
horizon: 15  # steps of an imagined episode
gamma: 0.985  # the discount
return_lambda: 0.95  # of the lambda returns
entropy_weight: 0.001  # of the entropy bonus

optimizer: adam  # of every network; or any of optax's, such as sgd, rmsprop, lamb, lion or muon
optimizer_kwargs: {}  # for optax; add one with +agent.optimizer_kwargs.NAME=VALUE
schedule: constant  # constant, linear or cosine; the last two fall to the floor at schedule_steps
rate_floor: 0.0  # as a share of each network's learning_rate
adam_epsilon: 1e-8  # added to Adam's divisor

sampler:  # how the denoiser and the upsampler make a frame
  steps: 3  # of denoising
  method: euler  # or heun
  sigma_range: [0.002, 5]  # the last and the first noise level
  initial_std: 1.0  # of the noise that it starts from; EDM's is the first level
  churn: 0.0  # how much noise is added back, over all steps
  churn_range: [0, 100]  # the levels at which that happens
  churn_noise: 1.0  # a factor on that noise

denoiser:  # the diffusion model of the next frame
  channels: [64, 64, 64, 64]  # of the U-Net's levels
  blocks: 2  # in each level
  attention: true  # in the middle blocks
  conditioning: 256  # the width of the vector of the noise level and the actions
  offset_noise: 0.3  # the standard deviation of noise that is the same for a whole channel
  log_sigma_mean: -0.4  # of the noise levels in training
  past_noise: null  # if set, past frames are noised too: at random levels in training, and at this one in sampling
  start_step: 0  # it has no updates before this
  first_updates: 10_000  # in its first epoch
  updates: 400  # in each later one
  learning_rate: 1e-4  # at its peak
  warmup_updates: 100  # over which the rate rises from 0
  max_grad_norm: 1.0  # null is no limit
  weight_decay: 0.01  # of the weight matrices
  gradient_accumulation: 1  # the pieces that a minibatch is computed in, to save memory

upsampler:  # a second denoiser, from frame_size to the full size
  enabled: false  # it serves the videos
  channels: [32, 32, 64]
  blocks: 2
  attention: false
  conditioning: 128  # the width of the vector of the noise level
  offset_noise: 0.1
  log_sigma_mean: -1.2
  past_noise: null
  start_step: 0
  first_updates: 10_000
  updates: 400
  learning_rate: 1e-4
  warmup_updates: 100
  max_grad_norm: 1.0
  weight_decay: 0.01
  gradient_accumulation: 1

reward:  # the model of rewards and episode ends
  memory_size: 512  # of its LSTM
  centered: false  # true takes each feature map's mean away before that, which helps with a plain background
  channels: [32, 32, 32, 32]  # of its encoder's levels
  blocks: 2
  attention: true
  conditioning: 128  # the width of the action's embedding
  start_step: 0
  first_updates: 10_000
  updates: 400
  learning_rate: 1e-4
  warmup_updates: 100
  max_grad_norm: 100.0
  weight_decay: 0.01
  gradient_accumulation: 1

actor:  # the actor-critic
  memory_size: 512  # of its LSTM
  centered: false  # true takes each feature map's mean away before that, which helps with a plain background
  pooling: true  # halves the size after each level
  channels: [32, 32, 64, 64]  # of its residual levels
  start_step: 0
  first_updates: 5000
  updates: 400
  learning_rate: 1e-4
  warmup_updates: 100
  max_grad_norm: 100.0
  weight_decay: 0.0
  gradient_accumulation: 1
