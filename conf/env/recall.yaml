# A cue is observed once and selects a later action: +1 or -1 per episode, and 0 on average without a recurrent core.
name: recall
id: attnrl/Recall-v0
options:
  delay: 4
