# @package _global_
# What `make demo` runs: one seed of DAM and two controls, short enough for two cores.
study: demo
total_steps: 200_000
contrasts:
  - dam:ff # the claim of Ling et al.
  - dam:uniform # its attention alone
env:
  id: Breakout
eval:
  episodes: 10
  max_steps: 3_000
hydra:
  sweeper:
    params:
      attention: ff,uniform,dam
