# @package _global_
# Fukui et al. as published, with its five Atari games and its evaluation protocol. attention=none is its baseline.
defaults:
  - override /model: branch_cnn
  - override /attention: branch
  - override /optimizer: adam

study: fukui
total_steps: 10_000_000
precision: fp32
env:
  frame_size: 80
  frame_stack: 1
  crop_top: 34
  crop_bottom: 16
model:
  hidden_size: 512
  centre_inputs: false
attention:
  value_channels: [64, 512]
  policy_channels: 64
  squash: false
optimizer:
  lr: 1e-4
  decay_steps: null
  betas: [0.9, 0.99]
eval:
  episodes: 100
  max_steps: 10_000
hydra:
  sweeper:
    params:
      env.id: BeamRider,BattleZone,SpaceInvaders,Seaquest,Pong
      attention: none,branch
