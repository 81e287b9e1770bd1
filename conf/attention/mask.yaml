# Itaya et al.: the policy and the value each have a mask of their own.
name: mask
_target_: attnrl.networks.MaskAttention
control: none
