"""The replay buffer, its persistence, and the sum tree for prioritized sampling."""
