# Mnih et al. 2015.
name: nature
_target_: attnrl.networks.ConvEncoder
convolutions: [[32, 8, 4, 0], [64, 4, 2, 0], [64, 3, 1, 0]] # filters, kernel, stride, padding
memory: lstm
hidden_size: 256
dense_size: 512
head_sizes: []
