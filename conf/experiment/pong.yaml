# @package _global_
# The config of the time-to-score benchmark on Pong. For a3c and a2c, by_algo/ adds the values that were tuned on it.
defaults:
  - shared/narrow_pooling
  - override /optimizer: adam
  - _self_

study: pong
env:
  id: Pong
