name: focused
_target_: focused.FocusedAttention
options:
  temperature: 0.5
  entropy_weight: 0.01
