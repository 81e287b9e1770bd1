# Ling et al. 2020: a softmax over channels.
name: fam
_target_: attnrl.networks.ChannelAttention
control: none
