# No attention and no recurrent core.
name: ff
_target_: attnrl.networks.NoAttention
memory: false
