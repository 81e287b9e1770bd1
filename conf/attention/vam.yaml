# Ling et al. 2020: a softmax over regions.
name: vam
_target_: attnrl.networks.RegionAttention
control: uniform
