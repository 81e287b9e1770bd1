study: chang2022
seed: 6
total_steps: 20000
precision: fp32
env:
  name: mountain_car
  backend: gymnasium
  id: attnrl/MountainCar-v0
  frame_size: 84
  frame_stack: 1
  options:
    hide_velocity: true
  sticky_actions: null
  noop_max: 30
  frame_skip: 4
  max_frames: 108000
  full_action_space: false
  crop_top: 0
  crop_bottom: 0
model:
  name: conv1d_lstm
  _target_: attnrl.networks.VectorEncoder
  options: {}
  convolutions: null
  extractor_depth: null
  memory: conv1d_lstm
  hidden_size: 32
  dense_size: 32
  head_sizes:
  - 32
  kernel_size: 3
  batch_norm: true
  centre_inputs: false
attention:
  name: none
  _target_: attnrl.networks.NoAttention
  options: {}
  memory: true
  score_width: 64
  rescale_channels: true
  position_code: true
  layer_norm: true
  value_channels:
  - 32
  - 32
  policy_channels: 32
  squash: false
algo:
  name: dqn
  workers: 0
  envs_per_worker: 1
  rollout_steps: 1
  gamma: 0.9
  max_grad_norm: null
  clip_rewards: false
  reward_scale: 1.0
  life_loss_ends_return: true
  double: false
  duelling: false
  n_step: 1
  huber: false
  prioritised: false
  priority_exponent: 0.6
  importance_exponent: 0.6
  replay_size: 4096
  learning_starts: 512
  steps_per_update: 1.0
  target_every_steps: 100
  epsilon_start: 0.1
  epsilon_end: 0.1
  epsilon_steps: 10000
  batch_size: 512
  sequences: 512
  sequence_length: 32
  random_length: true
  stored_state: false
  burn_in: 0
  carry_state: true
optimizer:
  name: adam
  lr: 0.01
  eps: 1.0e-08
  betas:
  - 0.9
  - 0.999
  alpha: 0.99
  weight_decay: 0.0
  decay_steps: null
  final_lr_share: 0.1
eval:
  episodes: 30
  max_steps: 27000
  epsilon: 0.01
  seed: 0
  round_steps: null
  rounds: 3
  std_last: null
checkpoint:
  every_seconds: 60.0
  keep_every_steps: null
logger:
  name: wandb
  mode: null
  project: null
  entity: null
  every_steps: 200
  picture_every_steps: 25000
trainer:
  device: cpu
  cores: 1
  worker_timeout_seconds: 120.0
  cuda_graphs: true
