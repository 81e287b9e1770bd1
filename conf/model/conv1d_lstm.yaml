# Chang et al. 2022: a causal convolution over time, then the LSTM.
defaults: [mlp]
name: conv1d_lstm
memory: conv1d_lstm
