# @package _global_
algo:
  workers: 32
  envs_per_worker: 1
  staleness_correction: false
  gae_lambda: 1.0
optimizer:
  final_lr_share: 0.15 # unused at a constant rate; set so that a report pools the runs of all releases
