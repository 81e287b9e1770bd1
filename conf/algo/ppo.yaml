# @package _global_
# ${if_atari:a,b} is a on Atari and b on the smaller tasks.
defaults:
  - /schema/ppo@algo

algo:
  name: ppo
  rollout_steps: 32
  max_grad_norm: 0.5
  gae_lambda: ${if_atari:0.95,0.9}
  value_weight: 0.25
  entropy_weight: 0.01
  epochs: ${if_atari:2,3}
  minibatches: 4
  clip_range: 0.2
  advantage_epsilon: ${if_atari:1e-8,0.05} # in a rollout without rewards, the critic's noise is not scaled up to 1

optimizer:
  lr: ${if_atari:8e-4,1e-3}
  eps: 1e-5
