study: default
seed: 1
total_steps: 1920
precision: fp32
env:
  name: recall
  backend: gymnasium
  id: attnrl/Recall-v0
  frame_size: 84
  frame_stack: 1
  options:
    delay: 4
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
  hidden_size: 8
  dense_size: 128
  head_sizes:
  - 8
  kernel_size: 3
  batch_norm: true
  centre_inputs: true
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
  envs_per_worker: 8
  rollout_steps: 8
  gamma: 0.99
  max_grad_norm: 10.0
  clip_rewards: false
  reward_scale: 1.0
  life_loss_ends_return: true
  double: true
  duelling: false
  n_step: 3
  huber: false
  prioritised: false
  priority_exponent: 0.6
  importance_exponent: 0.6
  replay_size: 1000
  learning_starts: 1000
  steps_per_update: 8.0
  target_every_steps: 500
  epsilon_start: 1.0
  epsilon_end: 0.01
  epsilon_steps: 10000
  batch_size: 64
  sequences: 8
  sequence_length: 8
  random_length: false
  stored_state: true
  burn_in: 4
  carry_state: true
optimizer:
  name: adam
  lr: 0.0005
  eps: 1.0e-05
  betas:
  - 0.9
  - 0.99
  alpha: 0.99
  weight_decay: 0.0
  decay_steps: null
  final_lr_share: 0.1
eval:
  episodes: 2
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
  name: none
  mode: null
  project: null
  entity: null
  every_steps: 1000
  picture_every_steps: null
trainer:
  device: cpu
  cores: 2
  worker_timeout_seconds: 120.0
