# Attention over the last `memory_steps` steps.
defaults: [mlp]
name: transformer
memory: transformer
