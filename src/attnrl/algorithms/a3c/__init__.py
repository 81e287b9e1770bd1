"""Asynchronous advantage actor-critic (Mnih et al. 2016): the update of A2C in worker processes."""
