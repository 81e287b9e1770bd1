defaults: [nature] # its recurrent core and layer sizes
name: patches
_target_: patches.Patches
options:
  size: 12
