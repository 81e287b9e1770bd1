# Fukui et al.: the value branch's map is the attention, and its maximum is the value.
name: branch
_target_: attnrl.networks.BranchAttention
control: none
