"""The attention interface and the built-in mechanisms."""
