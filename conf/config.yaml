defaults:
  - schema/run@_global_
  - _self_
  - env: atari
  - model: auto
  - attention: auto
  - algo: a3c
  - optimizer: auto # after algo, so that a learning rate in its file takes precedence
  - logger: wandb
  - trainer: auto
  - callbacks: null
  - default_launcher
  - experiment: null
  - optional experiment/by_algo: ${experiment}_${algo} # keys that only one algorithm has
  # Hydra would write its logs into a run directory before the job holds its lock.
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

study: default
seed: 1
total_steps: ${if_atari:1_000_000,100_000}
precision: auto

hydra:
  run:
    dir: outputs/${directory_name:${study}}/${run_name:${hydra:overrides.task}}
  sweep:
    dir: multirun/${directory_name:${study}}
    subdir: ${run_name:${hydra:overrides.task}}
  output_subdir: null
  job:
    name: attnrl
  callbacks:
    sweep_validation:
      _target_: attnrl.sweeps.callback.SweepValidationCallback
  help:
    template: |
      usage: attnrl train [-m] [KEY=VALUE ...]

      Train one run, or with -m a sweep. The same command resumes it.

        attnrl train env.id=Pong attention=dam
        attnrl train -m study=first env.id=Pong,Breakout attention=ff,dam seed=1,2,3

      Groups (GROUP=OPTION):

      $APP_CONFIG_GROUPS
      Keys (KEY=VALUE):

      $CONFIG
      Hydra's own flags: attnrl train --hydra-help
