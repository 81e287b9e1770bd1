# DAM's network with equal weights: the control for vam.
name: uniform
_target_: attnrl.networks.UniformAttention
