"""Replay batches: single transitions for a feed-forward network, and sequences for a recurrent one."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from attnrl.algorithms.dqn.config import DQNConfig
from attnrl.experience.replay.buffer import STATE_STRIDE, ReplayBuffer
from attnrl.experience.replay.sum_tree import SumTree
from attnrl.experience.returns import compute_n_step_sums


class ReplayBatch(NamedTuple):
    """B windows of rows: `burn_in` rows for the recurrent state, L for the loss, then bootstrap rows.

    A window may span episodes. `episode_start` then resets the recurrent state, and no return crosses the boundary.
    """

    observations: np.ndarray  # [burn_in + L + bootstrap rows, B, ...]
    episode_start: np.ndarray  # [burn_in + L + bootstrap rows, B]
    state: np.ndarray | None  # [B, S], before the window; None stands for zeros
    actions: np.ndarray  # [L, B], like all below
    rewards: np.ndarray  # summed over n steps
    discounts: np.ndarray  # of the bootstrap value
    bootstrap_indices: np.ndarray  # its row, counted from the end of the burn-in
    weights: np.ndarray  # importance weights, and 0 for rows that are not transitions
    sample_indices: np.ndarray  # [B], for `update_priorities`


@dataclass(frozen=True, kw_only=True)
class SampleWindow:
    """The rows that one sample needs."""

    burn_in: int
    length: int
    stride: int  # it starts at a multiple of this
    rows_before: int  # the first stack's earlier frames, and a margin for a write in progress
    rows_after: int

    @classmethod
    def from_config(cls, cfg: DQNConfig, is_recurrent: bool, frame_stack: int) -> SampleWindow:
        length = cfg.sequence_length if is_recurrent else 1
        burn_in = cfg.burn_in if is_recurrent else 0
        stride = STATE_STRIDE if is_recurrent and cfg.stored_state else 1
        return cls(
            burn_in=burn_in,
            length=length,
            stride=stride,
            rows_before=frame_stack - 1 + 2 * cfg.rollout_steps,
            rows_after=burn_in + length + cfg.n_step + 1,
        )

    @property
    def min_row_count(self) -> int:
        """The stream length at which a valid window always exists."""
        return self.rows_before + self.rows_after + 2 * self.stride


class ReplaySampler:
    def __init__(self, replay: ReplayBuffer, cfg: DQNConfig, is_recurrent: bool, rng: np.random.Generator) -> None:
        self.replay = replay
        self.cfg = cfg
        self.is_recurrent = is_recurrent
        self.rng = rng
        self.window = SampleWindow.from_config(cfg, is_recurrent, replay.spec.frame_stack)
        self._starts_per_stream = replay.rows_per_stream // self.window.stride
        self._priorities = SumTree(replay.stream_count * self._starts_per_stream) if cfg.prioritised else None
        self._stored_priorities = replay.priorities.numpy().reshape(-1)[:: self.window.stride]  # by sample index
        if self._priorities is not None:
            self._priorities.max_priority = float(self._stored_priorities.max(initial=1))
        self._indexed_ends = np.zeros(replay.stream_count, np.int64)

    @property
    def is_ready(self) -> bool:
        oldest, end = self._get_start_bounds()
        min_row_count = min(self.cfg.learning_starts, self.cfg.replay_size)
        return len(self.replay) >= min_row_count and bool((end - oldest >= 2).any())

    def sample_batch(self) -> ReplayBatch:
        sample_count = self.cfg.sequences if self.is_recurrent else self.cfg.batch_size
        length = self.window.length
        if self.cfg.random_length:
            length = int(self.rng.integers(1, length + 1))
        while True:
            streams, starts = self._sample_starts(sample_count)
            batch = self._gather_batch(streams, starts, length)
            if (starts >= self._get_start_bounds()[0][streams]).all():  # no row was overwritten during the copy
                return batch

    def update_priorities(self, batch: ReplayBatch, errors: np.ndarray) -> None:
        """Set priorities from absolute TD errors [L, B]; a sequence mixes their maximum and mean as in R2D2."""
        if self._priorities is not None:
            errors = errors * (batch.weights > 0)
            mixed_errors = 0.9 * errors.max(0) + 0.1 * errors.mean(0)
            priorities = (mixed_errors + 1e-6) ** self.cfg.priority_exponent
            self._priorities[batch.sample_indices] = self._stored_priorities[batch.sample_indices] = priorities

    def _get_start_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each stream's half-open range of valid window starts, in strides."""
        row_counts = self.replay.written_row_counts.copy()
        window = self.window
        oldest = np.maximum(row_counts - self.replay.rows_per_stream + window.rows_before, 0)
        oldest = -(-oldest // window.stride)
        end = (row_counts - window.rows_after) // window.stride + 1
        return oldest, np.maximum(end, oldest)

    def _sample_starts(self, sample_count: int) -> tuple[np.ndarray, np.ndarray]:
        oldest, end = self._get_start_bounds()
        if self._priorities is None:
            streams = self.rng.choice(len(end), sample_count, p=(end - oldest) / (end - oldest).sum())
            return streams, self.rng.integers(oldest[streams], end[streams])
        self._update_sum_tree(self._priorities, oldest, end)
        streams, offsets = np.divmod(self._priorities.sample_indices(self.rng, sample_count), self._starts_per_stream)
        return streams, oldest[streams] + (offsets - oldest[streams]) % self._starts_per_stream

    def _update_sum_tree(self, priorities: SumTree, oldest: np.ndarray, end: np.ndarray) -> None:
        """New starts get their stored priority or else the maximum. Those about to be overwritten get 0."""
        for stream in np.flatnonzero(end > self._indexed_ends):
            expired_starts = np.arange(max(end[stream] - self._starts_per_stream, 0), oldest[stream])
            priorities[self._get_sample_indices(stream, expired_starts)] = 0
            new_starts = np.arange(max(self._indexed_ends[stream], oldest[stream]), end[stream])
            stored = self._stored_priorities[sample_indices := self._get_sample_indices(stream, new_starts)]
            priorities[sample_indices] = np.where(stored > 0, stored, priorities.max_priority)
        self._indexed_ends = end

    def _get_sample_indices(self, streams: np.ndarray | np.integer, starts: np.ndarray) -> np.ndarray:
        return streams * self._starts_per_stream + starts % self._starts_per_stream

    def _gather_batch(self, streams: np.ndarray, starts: np.ndarray, length: int) -> ReplayBatch:
        replay = self.replay
        burn_in = self.window.burn_in
        n = self.cfg.n_step
        window = starts * self.window.stride + np.arange(burn_in + length + n)[:, None]
        rows = window[burn_in:]
        is_transition = replay.is_transition(streams, rows)
        rewards, discounts = (replay.read_column(column, streams, rows[:-1]) for column in ("rewards", "discounts"))
        rewards, discounts, step_counts = compute_n_step_sums(rewards, discounts, ~is_transition[1:], n)
        if self.is_recurrent:
            bootstrap_indices = np.arange(length)[:, None] + step_counts
        else:  # the intermediate rows need no forward pass
            window = np.concatenate([rows[:1], rows[:1] + step_counts])
            bootstrap_indices = np.ones_like(step_counts)

        sample_indices = self._get_sample_indices(streams, starts)
        weights = is_transition[:length].astype(np.float32)
        if self._priorities is not None:
            priorities = self._priorities[sample_indices]
            weights *= (priorities.min() / priorities) ** self.cfg.importance_exponent
        return ReplayBatch(
            observations=replay.read_observations(streams, window),
            episode_start=replay.read_column("episode_start", streams, window),
            state=replay.read_states(streams, window[0]) if replay.stores_state else None,
            actions=replay.read_column("actions", streams, rows[:length]).astype(np.int64),
            rewards=rewards,
            discounts=discounts,
            bootstrap_indices=bootstrap_indices,
            weights=weights,
            sample_indices=sample_indices,
        )
