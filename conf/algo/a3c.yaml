# @package _global_
# The update of A2C, in worker processes.
defaults:
  - a2c
  - /schema/a3c@algo

algo:
  name: a3c
  asynchronous: true
