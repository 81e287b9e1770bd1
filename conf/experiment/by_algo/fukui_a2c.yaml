# @package _global_
algo:
  envs_per_worker: 32
  gae_lambda: 1.0
