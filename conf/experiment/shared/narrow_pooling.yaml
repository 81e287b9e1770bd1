# @package _global_
# The attention of the published studies and of the Pong benchmark, which pools the feature map into 64 features.
attention:
  weight_floor: 0.0
  pooling_width: 1
  rescale_regions: false
  layer_norm: true
