# @package _global_
# Ling et al. 2020 as published, with its ten Atari games and its evaluation protocol. Add algo=dqn for its DQN baseline.
defaults:
  - override /model: dam_cnn
  - override /optimizer: adam

study: ling2020
total_steps: 80_000_000
precision: fp32
contrasts:
  - dam:ff # the paper's claim
env:
  frame_stack: 1
  crop_top: 10
  crop_bottom: 10
model:
  centre_inputs: false
attention:
  weight_floor: 0.0
  pooling_width: 1
  rescale_regions: false
  rescale_channels: false
  position_code: false
  layer_norm: false
optimizer:
  lr: 1e-3
  decay_steps: null
  eps: 1e-3
  betas: [0.9, 0.99]
eval:
  rounds: 3
  round_steps: 80_000
  std_last: 50
logger:
  every_steps: 80_000 # one of the paper's stages
  picture_every_steps: 4_000_000
hydra:
  sweeper:
    params:
      env.id: Gravitar,StarGunner,TimePilot,Seaquest,Centipede,Breakout,NameThisGame,Amidar,Assault,Boxing
      attention: ff,vam,fam,dam
