study: ablation
seed: 3
total_steps: 1000000
precision: fp32
env:
  name: atari
  backend: ale
  id: assault
  frame_size: 84
  frame_stack: 4
  options: {}
  sticky_actions: 0.0
  noop_max: 30
  frame_skip: 4
  max_frames: 108000
  full_action_space: false
  crop_top: 0
  crop_bottom: 0
model:
  name: nature
  _target_: attnrl.networks.ConvEncoder
  options: {}
  convolutions:
  - - 32
    - 8
    - 4
    - 0
  - - 64
    - 4
    - 2
    - 0
  - - 64
    - 3
    - 1
    - 0
  extractor_depth: null
  memory: lstm
  hidden_size: 256
  dense_size: 512
  head_sizes: []
  kernel_size: 3
  batch_norm: false
  centre_inputs: true
attention:
  name: dam
  _target_: attnrl.networks.DoubleAttention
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
  name: a3c
  workers: 2
  envs_per_worker: 8
  rollout_steps: 20
  gamma: 0.99
  max_grad_norm: 40.0
  clip_rewards: true
  reward_scale: 1.0
  life_loss_ends_return: true
  gae_lambda: 0.8
  value_weight: 0.25
  entropy_weight: 0.01
optimizer:
  name: adam
  lr: 0.0008
  eps: 0.001
  betas:
  - 0.5
  - 0.99
  alpha: 0.99
  weight_decay: 0.0
  decay_steps: 1000000
  final_lr_share: 0.25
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
  every_steps: 5000
  picture_every_steps: 100000
trainer:
  device: cpu
  cores: 2
  worker_timeout_seconds: 120.0
  cuda_graphs: true
