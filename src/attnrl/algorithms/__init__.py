"""One package per algorithm. `algo=NAME` selects the class `NAMEConfig` in `attnrl.algorithms.NAME.config`."""
