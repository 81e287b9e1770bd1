# @package _global_
# Does an attention beat its control where selection is hard, and tie with it where there is nothing to select?
# All variants share these hyperparameters, and every attention keeps its default settings.
defaults:
  - override /env: diagnostic
  - override /model: grid
  - override /algo: ppo
  - override /logger: none # a run takes seconds
  - _self_

study: diagnostic
total_steps: 40_000
precision: fp32
contrasts: [dam:uniform, self:uniform, query:uniform] # in addition to the declared controls
model:
  convolutions: [[16, 1, 1, 0]] # 1×1, so that the encoder cannot relate an arrow to the cue
  parameter_count: 50_000
algo:
  envs_per_worker: 128
  rollout_steps: 4
  epochs: 2
  minibatches: 2
  gamma: 0.0 # an action affects only its own reward
  gae_lambda: 0.95
  advantage_epsilon: 1e-8
  entropy_weight: 0.01
  value_weight: 0.25
  clip_range: 0.2
  max_grad_norm: 0.5
optimizer:
  lr: 1e-2
eval:
  episodes: 100
trainer:
  device: cpu
  cores: 1
hydra:
  sweeper:
    params:
      seed: range(1,11)
      env.options.distractor_count: 3,0
      attention: none,uniform,vam,fam,dam,self,self_equalized,query,query_equalized
