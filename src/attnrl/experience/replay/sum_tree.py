"""Sampling in proportion to priority."""

from math import isqrt

import numpy as np


class SumTree:
    """A sum tree of two levels: a few array operations serve a whole batch."""

    def __init__(self, size: int) -> None:
        self._block_size = isqrt(size) + 1
        self._leaves = np.zeros((self._block_size, self._block_size))
        self._block_sums = np.zeros(self._block_size)
        self.max_priority = 1.0

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self._leaves.flat[indices]

    def __setitem__(self, indices: np.ndarray, priorities: np.ndarray | float) -> None:
        self._leaves.flat[indices] = priorities
        blocks = np.unique(indices // self._block_size)
        self._block_sums[blocks] = self._leaves[blocks].sum(1)
        self.max_priority = float(np.max(priorities, initial=self.max_priority))

    def sample_indices(self, rng: np.random.Generator, sample_count: int) -> np.ndarray:
        blocks = rng.choice(self._block_size, sample_count, p=self._block_sums / self._block_sums.sum())
        cumulative_sums = self._leaves[blocks].cumsum(1)
        offsets = (cumulative_sums <= rng.random((sample_count, 1)) * cumulative_sums[:, -1:]).sum(1)
        return blocks * self._block_size + offsets
