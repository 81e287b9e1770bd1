# @package _global_
# Runs a sweep's jobs in parallel if there are enough cores. In config.yaml it would override an experiment's launcher.
defaults:
  - override /hydra/launcher: joblib
