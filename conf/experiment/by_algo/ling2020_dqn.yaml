# @package _global_
algo:
  double: false
  n_step: 1
  huber: false
  replay_size: 1_000_000
  batch_size: 32
  steps_per_update: 4
  target_every_steps: 10_000
  epsilon_end: 0.1
  epsilon_steps: 1_000_000
hydra:
  sweeper:
    params:
      attention: ff
