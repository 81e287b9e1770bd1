defaults: [mlp]
name: lstm
memory: lstm
