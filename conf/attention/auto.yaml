# dam for images, none for vectors.
name: auto
