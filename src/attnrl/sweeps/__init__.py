"""The Hydra integration: composition, overrides, sweep validation, jobs and launchers."""
