"""Typed settings: their schema, their validation, and which of them define an experiment."""
