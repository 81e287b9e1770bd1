# Ling et al. 2020: maps of 42, 21, 11 and 6.
defaults: [nature]
name: dam_cnn
convolutions: [[64, 3, 2, 1], [64, 3, 2, 1], [128, 3, 2, 1], [128, 3, 2, 1]]
