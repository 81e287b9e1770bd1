# Ling et al. 2020: fam, then vam.
name: dam
_target_: attnrl.networks.DoubleAttention
control: vam
