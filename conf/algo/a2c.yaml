# @package _global_
# ${if_atari:a,b} is a on Atari and b on the smaller tasks.
defaults:
  - /schema/a2c@algo

algo:
  name: a2c
  rollout_steps: 20
  max_grad_norm: 40
  gae_lambda: ${if_atari:0.8,0.92}
  value_weight: 0.25
  entropy_weight: 0.01

optimizer:
  lr: ${if_atari:8e-4,1.5e-3}
  decay_steps: ${if_atari:1_000_000,100_000} # a high rate learns fast at first, and a low one keeps a good policy stable
  final_lr_share: ${if_atari:0.25,0.15}
  betas: ["${if_atari:0.5,0.9}", "${if_atari:0.99,0.999}"] # a long average keeps the steps small once a task is solved
  eps: 1e-3
  muon_scale: 2.0 # each rollout gives only one step
