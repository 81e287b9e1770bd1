# @package _global_
defaults:
  - pong_a3c
