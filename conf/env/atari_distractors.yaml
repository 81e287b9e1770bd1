# Moving squares that do not affect the game. Size and speed are fractions of the frame's side.
defaults: [atari]
name: atari_distractors
wrappers:
  - _target_: attnrl.envs.Distractors
    count: 4
    size: 0.06
    speed: 0.03
