# @package _global_
# Does attention help, once recurrence and parameter count are controlled for?
defaults:
  - shared/narrow_pooling
  - override /optimizer: adam
  - _self_

study: ablation
total_steps: 1_000_000
precision: fp32 # on any hardware, so that precision confounds no contrast
contrasts:
  - dam:ff # the claim of Ling et al.
env:
  fire_on_reset: true
algo:
  workers: 2
hydra:
  sweep:
    dir: multirun/reference/${directory_name:${study}}
  sweeper:
    params:
      seed: 1,2,3
      env.id: Breakout,Assault
      attention: ff,none,uniform,vam,fam,dam
