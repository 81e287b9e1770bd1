# @package _global_
# ${if_atari:a,b} is a on Atari and b on the smaller tasks.
defaults:
  - /schema/dqn@algo

algo:
  name: dqn
  asynchronous: true
  rollout_steps: 8
  max_grad_norm: 10
  reward_scale: 1.0

  double: true
  duelling: false
  n_step: 3
  huber: ${if_atari:true,false} # with returns of 100, it underweights the rare terminal steps and Q diverges
  prioritised: false

  replay_size: ${if_atari:250_000,50_000}
  learning_starts: ${if_atari:20_000,1_000}
  steps_per_update: ${if_atari:16,8}
  target_every_steps: ${if_atari:4_000,500}
  epsilon_start: 1.0
  epsilon_end: 0.01
  epsilon_steps: ${if_atari:250_000,10_000}

  batch_size: 64 # transitions, for a feed-forward network
  sequences: 8 # for a recurrent network
  sequence_length: 8
  random_length: false
  stored_state: true
  burn_in: 4

optimizer:
  lr: ${if_atari:2.5e-4,5e-4}
  eps: 1e-5
