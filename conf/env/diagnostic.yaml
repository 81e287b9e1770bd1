# Cued visual search: +1 for the direction of the arrow that has the cue's color, in each of 10 trials.
name: diagnostic
id: attnrl/CuedSearch-v0
options:
  distractor_count: 3
