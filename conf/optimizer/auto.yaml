# muon for the actor-critics on Atari, and otherwise adam.
name: auto
