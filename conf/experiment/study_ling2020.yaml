# @package _global_
# On how many of Ling et al.'s Atari games does DAM-A3C with narrow pooling outscore their DAM-A3C, in a fortieth of their steps?
defaults:
  - shared/narrow_pooling
  - override /optimizer: adam
  - _self_

study: ling2020
total_steps: 2_000_000
env:
  fire_on_reset: true
algo:
  workers: 2
hydra:
  sweep:
    dir: multirun/reference/${directory_name:${study}}
  sweeper:
    params:
      seed: 1
      env.id: Breakout,Gravitar,StarGunner,TimePilot,Seaquest,Centipede,NameThisGame,Amidar,Assault,Boxing
