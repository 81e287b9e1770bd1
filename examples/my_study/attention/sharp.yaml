name: sharp
_target_: sharp.SharpAttention
options:
  temperature: 0.5
