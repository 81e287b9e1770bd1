# @package _global_
defaults:
  - ppo # its keys and their values

algo:
  name: awr
  _target_: awr.AWRConfig
  options:
    temperature: 1.0
