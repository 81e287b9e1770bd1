# @package _global_
# Chang et al. 2022 as published: Conv1D-DRQN against DQN. The sweep adds a plain LSTM as a control.
defaults:
  - override /algo: dqn
  - override /env: mountain_car
  - override /model: conv1d_lstm

study: chang2022
total_steps: 20_000
contrasts:
  - lstm:mlp # recurrence
  - conv1d_lstm:lstm # the convolution over time
  - conv1d_lstm:mlp # the paper's claim
model:
  hidden_size: 32
  dense_size: 32
  head_sizes: [32]
  batch_norm: true
  centre_inputs: false
algo:
  workers: 0
  envs_per_worker: 1
  rollout_steps: 1
  gamma: 0.9
  max_grad_norm: null
  double: false
  n_step: 1
  huber: false
  replay_size: 4096
  learning_starts: 512
  steps_per_update: 1
  target_every_steps: 100
  epsilon_start: 0.1
  epsilon_end: 0.1
  batch_size: 512
  sequences: 512
  sequence_length: 32
  random_length: true
  stored_state: false
  burn_in: 0
  carry_state: false
optimizer:
  lr: 0.01
  betas: [0.9, 0.999]
  eps: 1e-8
logger:
  every_steps: 200
hydra:
  sweeper:
    params:
      model: mlp,lstm,conv1d_lstm
