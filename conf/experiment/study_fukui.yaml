# @package _global_
# Does Fukui et al.'s branch lower the score on Pong, and do masks restore it?
defaults:
  - override /optimizer: adam
  - _self_

study: fukui
total_steps: 800_000
precision: fp32 # on any hardware, so that precision confounds no contrast
contrasts:
  - mask:branch # masks instead of the value map
env:
  id: Pong
  fire_on_reset: true
algo:
  workers: 2
hydra:
  sweep:
    dir: multirun/reference/${directory_name:${study}}
  sweeper:
    params:
      seed: 1,2,3,4,5
      attention: none,branch,mask
