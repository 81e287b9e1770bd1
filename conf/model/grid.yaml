# For a small symbolic grid: the feature map has one position per cell.
name: grid
_target_: attnrl.networks.ConvEncoder
convolutions: [[16, 3, 1, 1]] # filters, kernel, stride, padding
memory: lstm
hidden_size: 64
dense_size: 128
head_sizes: []
