# @package _global_
# ${if_atari:a,b} is a on Atari and b on the smaller tasks.
defaults:
  - /schema/pqn@algo

algo:
  name: pqn
  rollout_steps: 32
  max_grad_norm: 10
  q_lambda: 0.65
  epochs: 2
  minibatches: 8 # of 128 steps each, as in the paper
  epsilon_start: 1.0
  epsilon_end: ${if_atari:0.001,0.05}
  epsilon_steps: ${if_atari:100_000,10_000} # a tenth of the default total_steps

model:
  layer_norm: true

optimizer:
  lr: ${if_atari:2.5e-4,5e-4}
  eps: 1e-8
  betas: [0.9, 0.999]
  warmup_steps: ${if_atari:10_000,2_000} # in place of RAdam's rectification, so that the fused Adam applies
