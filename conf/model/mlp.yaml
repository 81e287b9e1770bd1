name: mlp
_target_: attnrl.networks.VectorEncoder
memory: none
hidden_size: 64
dense_size: 128
head_sizes: [128]
