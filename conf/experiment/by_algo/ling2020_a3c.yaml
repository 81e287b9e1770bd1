# @package _global_
algo:
  workers: 12
  envs_per_worker: 1
  staleness_correction: false
  rollout_steps: 20
  gae_lambda: 1.0
  value_weight: 1.0
optimizer:
  final_lr_share: 0.15 # unused at a constant rate; set so that a report pools the runs of all releases
