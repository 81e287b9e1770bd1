# A recurrent core without attention: the control for fam.
name: none
_target_: attnrl.networks.NoAttention
control: ff
