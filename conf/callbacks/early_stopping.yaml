# Checked at each row of metrics.csv that includes a finished episode.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: score
  mode: max
  patience: 20
  min_delta: 0.0
  stopping_threshold: null
