"""The Hydra config groups, shipped as `attnrl.conf`."""
