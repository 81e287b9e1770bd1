# @package _global_
# Does Chang et al.'s Conv1D-DRQN outscore DQN, and how much of that is the LSTM alone?
defaults:
  - chang2022
  - _self_

algo:
  carry_state: ${env.options.hide_velocity} # the paper's agent resets its recurrent state at every step, so it cannot infer a velocity
hydra:
  sweep:
    dir: multirun/reference/${directory_name:${study}}
  sweeper:
    params:
      env.options.hide_velocity: false,true
      seed: 1,2,3,4,5,6 # the minimum that allows a verdict among twelve tests
