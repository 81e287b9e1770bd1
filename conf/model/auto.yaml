# nature for images, grid for small symbolic grids, mlp for vectors.
name: auto
