# Machado et al. 2018: sticky actions in place of no-op starts.
defaults: [atari]
name: atari_sticky
sticky_actions: 0.25
noop_max: 0
