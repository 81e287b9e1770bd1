# Mott et al. 2019: top-down queries from the recurrent state, with a spatial basis.
name: query
_target_: attnrl.networks.QueryAttention
heads: 4
