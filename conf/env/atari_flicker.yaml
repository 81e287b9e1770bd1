# Hausknecht and Stone 2015: each frame is blank with a probability. They also use env.frame_stack=1 with an LSTM.
defaults: [atari]
name: atari_flicker
wrappers:
  - _target_: attnrl.envs.Flicker
    probability: 0.5
