"""The replay buffer: one circular stream of rows per env, in which each frame is stored once.

A row holds an observation's newest frame, the action and its result. A truncated episode gets one more row, for its
final observation. That row needs no flag: it is followed by an episode start although it is not `terminated`. The same
rule covers an episode whose worker failed, so the buffer never needs repair.
"""

from io import BufferedIOBase
from math import prod

import numpy as np
import torch

from attnrl.envs import EnvSpec
from attnrl.experience.collector import Rollout

STATE_STRIDE = 4  # rows between stored recurrent states, which would otherwise add 1 KB to each


class ReplayBuffer:
    """Each stream has one writer and there is no lock: readers check `written_row_counts` after they copy."""

    def __init__(self, spec: EnvSpec, size: int, stream_count: int, state_size: int, is_shared: bool) -> None:
        self.spec = spec
        self.stream_count = stream_count
        self.rows_per_stream = get_rows_per_stream(size, stream_count)
        self.stores_state = state_size > 0
        self._columns = {
            name: _allocate_zeros(shape, dtype, is_shared)
            for name, (shape, dtype) in _get_column_specs(spec, size, stream_count, state_size).items()
        }
        self._written_row_counts = _allocate_zeros((stream_count,), torch.int64, is_shared)
        # What `written_row_counts` will be when the write in progress is complete.
        self._reserved_row_counts = _allocate_zeros((stream_count,), torch.int64, is_shared)
        # Of the sample that starts at each row, or 0 if it has none yet. A new `ReplaySampler` starts from these.
        self.priorities = _allocate_zeros((stream_count, self.rows_per_stream), torch.float32, is_shared)

    def __getitem__(self, column: str) -> np.ndarray:
        return self._columns[column].numpy()

    @property
    def written_row_counts(self) -> np.ndarray:
        """The number of rows ever added to each stream. Row i is at index i % `rows_per_stream`."""
        return self._written_row_counts.numpy()

    def __len__(self) -> int:
        return int(np.minimum(self.written_row_counts, self.rows_per_stream).sum())

    def add_rollout(self, rollout: Rollout, first_stream: int) -> None:
        """Append the steps of env i in `rollout` to stream `first_stream + i`."""
        channel_count = self.spec.packed_frame_shape[0]
        streams = first_stream + np.arange(len(rollout.actions[0]))
        rewards, discounts = rollout.rewards, rollout.discounts
        rows = self.written_row_counts[streams]
        self._reserved_row_counts.numpy()[streams] = rows + len(rollout.steps) + rollout.truncated.sum(0)
        for t, step in enumerate(rollout.steps):
            index = streams, rows % self.rows_per_stream
            self["frames"][index] = rollout.observations[t][:, -channel_count:]
            self["episode_start"][index] = rollout.episode_start[t]
            self.priorities.numpy()[index] = 0
            self["actions"][index] = rollout.actions[t]
            self["rewards"][index] = rewards[t]
            self["discounts"][index] = discounts[t]
            self["terminated"][index] = step.terminated
            self._add_states(streams, rows, rollout.states[t])
            rows += 1
            for env_index, observation in step.final_observations.items():
                final_index = streams[env_index], rows[env_index] % self.rows_per_stream
                self["frames"][final_index] = observation[-channel_count:]
                self["episode_start"][final_index] = self["terminated"][final_index] = False
                self.priorities.numpy()[final_index] = 0
                rows[env_index] += 1
        self.written_row_counts[streams] = rows

    def _add_states(self, streams: np.ndarray, rows: np.ndarray, states: torch.Tensor) -> None:
        if self.stores_state:
            is_stored = rows % STATE_STRIDE == 0
            state_indices = rows[is_stored] % self.rows_per_stream // STATE_STRIDE
            self["states"][streams[is_stored], state_indices] = states.numpy(force=True)[is_stored]

    def read_column(self, column: str, streams: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self[column][streams, rows % self.rows_per_stream]

    def read_states(self, streams: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self["states"][streams, rows % self.rows_per_stream // STATE_STRIDE].astype(np.float32)

    def is_transition(self, streams: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.read_column("terminated", streams, rows) | ~self.read_column("episode_start", streams, rows + 1)

    def read_observations(self, streams: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the frame stacks that the env returned, with zeros before each episode's first frame."""
        window = rows[..., None] + np.arange(1 - self.spec.frame_stack, 1)
        frames = self.read_column("frames", streams[..., None], window)
        episode_start = self.read_column("episode_start", streams[..., None], window)
        later_start_counts = episode_start.sum(-1, keepdims=True) - episode_start.cumsum(-1)
        frames[later_start_counts > 0] = 0
        return frames.reshape(*rows.shape, *self.spec.shape)

    def save_snapshot(self, file: BufferedIOBase) -> None:
        np.save(file, self.written_row_counts)
        for view in self._get_filled_views():
            file.write(view.data)

    def load_snapshot(self, file: BufferedIOBase) -> None:
        self.written_row_counts[:] = np.lib.format.read_array(file)
        try:
            for view in self._get_filled_views():
                view[:] = np.frombuffer(file.read(view.nbytes), view.dtype).reshape(view.shape)
            file.read(1)  # reaches the end, where a compressed stream has its checksum
        except BaseException:
            self.written_row_counts[:] = 0
            raise

    def save_rows(self, file: BufferedIOBase, start_rows: np.ndarray, end_rows: np.ndarray) -> None:
        """Write each stream's rows from `start_rows` to `end_rows`, except those that it no longer holds."""
        start_rows = np.maximum(start_rows, end_rows - self.rows_per_stream)
        np.save(file, np.stack([start_rows, end_rows]))
        for stream, (start, end) in enumerate(zip(start_rows, end_rows, strict=True)):
            copies = {name: self[name][stream, indices] for name, indices in self._get_indices(start, end).items()}
            overwritten_count = self._reserved_row_counts.numpy()[stream] - self.rows_per_stream - start
            if overwritten_count > 0:  # by a concurrent writer; with these flags, those rows are not transitions
                copies["terminated"][:overwritten_count] = False
                copies["episode_start"][: overwritten_count + 1] = True
            for values in copies.values():
                file.write(values.data)

    def load_rows(self, file: BufferedIOBase) -> np.ndarray:
        """Add the rows that `save_rows` wrote, and return each stream's start row."""
        start_rows, end_rows = np.lib.format.read_array(file)
        for stream, (start, end) in enumerate(zip(start_rows, end_rows, strict=True)):
            for name, indices in self._get_indices(start, end).items():
                column = self[name][stream]
                values = np.frombuffer(file.read(len(indices) * column[0].nbytes), column.dtype)
                column[indices] = values.reshape(len(indices), *column.shape[1:])
        file.read(1)  # reaches the end, where a compressed stream has its checksum
        self.written_row_counts[:] = end_rows
        return start_rows

    def _get_indices(self, start: int, end: int) -> dict[str, np.ndarray]:
        """Return, by column, the indices within a stream of the rows from `start` to `end`."""
        indices = np.arange(start, end) % self.rows_per_stream
        state_indices = indices[indices % STATE_STRIDE == 0] // STATE_STRIDE
        return {name: state_indices if name == "states" else indices for name in self._columns}

    def _get_filled_views(self) -> list[np.ndarray]:
        row_counts = self.written_row_counts
        return [self[name][stream, :count] for name in self._columns for stream, count in enumerate(row_counts)]


def get_rows_per_stream(size: int, stream_count: int) -> int:
    return -(-size // (stream_count * STATE_STRIDE)) * STATE_STRIDE


def get_replay_bytes(spec: EnvSpec, size: int, stream_count: int, state_size: int) -> int:
    column_specs = _get_column_specs(spec, size, stream_count, state_size)
    return sum(prod(shape) * dtype.itemsize for shape, dtype in column_specs.values())


def _get_column_specs(
    spec: EnvSpec, size: int, stream_count: int, state_size: int
) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
    """Return each column's shape and dtype, in the order of the files on disk."""
    rows_per_stream = get_rows_per_stream(size, stream_count)
    shape = stream_count, rows_per_stream
    columns: dict[str, tuple[tuple[int, ...], torch.dtype]] = {
        "frames": ((*shape, *spec.packed_frame_shape), torch.uint8 if spec.dtype == np.uint8 else torch.float32),
        "episode_start": (shape, torch.bool),
        "actions": (shape, torch.int32),
        "rewards": (shape, torch.float32),
        "discounts": (shape, torch.float32),
        "terminated": (shape, torch.bool),
    }
    if state_size:
        columns["states"] = (stream_count, rows_per_stream // STATE_STRIDE, state_size), torch.float16
    return columns


def _allocate_zeros(shape: tuple[int, ...], dtype: torch.dtype, is_shared: bool) -> torch.Tensor:
    """Pages are committed on their first write, so a short run does not use the memory of a large buffer."""
    if not is_shared:
        return torch.from_numpy(np.zeros(shape, torch.empty(0, dtype=dtype).numpy().dtype))
    # `share_memory_` would first fill a private copy, and need twice the memory.
    storage = torch.UntypedStorage._new_shared(prod(shape) * dtype.itemsize)
    return torch.empty(0, dtype=dtype).set_(storage).view(shape)
