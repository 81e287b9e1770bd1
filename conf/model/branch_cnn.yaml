# Fukui et al.: four convolutions for the baseline, of which two feed an attention with a value branch.
defaults: [nature]
name: branch_cnn
convolutions: [[32, 5, 2, 2], [32, 3, 2, 1], [64, 3, 2, 1], [64, 3, 2, 1]]
extractor_depth: 2
