# Zambaldi et al. 2019, Manchin et al. 2019: self-attention over regions.
name: self
_target_: attnrl.networks.SelfAttention
heads: 4
