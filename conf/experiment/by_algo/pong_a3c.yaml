# @package _global_
algo:
  gae_lambda: 0.92
optimizer:
  lr: 1.5e-3
  final_lr_share: 0.15
  betas: [0.9, 0.99]
