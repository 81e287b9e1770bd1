# @package _global_
algo:
  envs_per_worker: 12
  gae_lambda: 1.0
  value_weight: 1.0
optimizer:
  final_lr_share: 0.15 # unused at a constant rate; set so that a report pools the runs of all releases
