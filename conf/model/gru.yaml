defaults: [mlp]
name: gru
memory: gru
