"""Synchronous advantage actor-critic."""
