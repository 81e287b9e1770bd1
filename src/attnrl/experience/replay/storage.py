"""The replay buffer on disk: a snapshot from the last clean stop, and one segment per checkpoint since."""

import logging
from compression import zstd
from pathlib import Path
from tokenize import TokenError

import numpy as np

from attnrl.experience.replay.buffer import ReplayBuffer
from attnrl.storage.files import get_partial_path, open_atomically
from attnrl.storage.run_directory import RunDirectory

log = logging.getLogger(__name__)

_ROW_COUNT_DIGITS = 15  # in a segment's name, which holds the total row count at its end

_COMPRESSION_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


class ReplayStorage:
    def __init__(self, run: RunDirectory, replay: ReplayBuffer) -> None:
        self._replay = replay
        self._directory = run.checkpoint_directory
        self._snapshot_path = run.checkpoint_directory / "replay.zst"
        self._saved_row_counts = np.zeros_like(replay.written_row_counts)
        self._end_rows: dict[Path, np.ndarray] = {}  # of each file that is in use

    def save_segment(self) -> None:
        """Write the rows that were added since the last save. Workers may add rows concurrently."""
        end_rows = self._replay.written_row_counts.copy()
        path = self._directory / f"replay-{end_rows.sum():0{_ROW_COUNT_DIGITS}}.zst"
        if (end_rows > self._saved_row_counts).any():
            with open_atomically(path) as file, zstd.open(file, "wb", options=_COMPRESSION_OPTIONS) as stream:
                self._replay.save_rows(stream, self._saved_row_counts, end_rows)
            self._end_rows[path] = self._saved_row_counts = end_rows
        for path, rows in list(self._end_rows.items()):
            if (rows <= end_rows - self._replay.rows_per_stream).all():  # every row of it has been overwritten
                path.unlink(missing_ok=True)
                del self._end_rows[path]

    def save_snapshot(self) -> None:
        """Write the complete buffer, and delete all segments. No worker may be writing."""
        with (
            open_atomically(self._snapshot_path) as file,
            zstd.open(file, "wb", options=_COMPRESSION_OPTIONS) as stream,
        ):
            self._replay.save_snapshot(stream)
        for path in self._get_segment_paths():
            path.unlink()

    def load_buffer(self) -> None:
        """Restore the buffer. If a file is corrupt or a segment is missing, the buffer stays empty."""
        self._delete_partial_files()
        row_counts = self._replay.written_row_counts
        path = self._snapshot_path
        contiguous_from = np.zeros_like(row_counts)
        try:
            if path.exists():
                with zstd.open(path, "rb") as stream:
                    self._replay.load_snapshot(stream)
                self._end_rows[path] = row_counts.copy()
            for path in self._get_segment_paths():
                if int(path.stem.removeprefix("replay-")) > row_counts.sum():  # otherwise the snapshot has its rows
                    previous_end_rows = row_counts.copy()
                    with zstd.open(path, "rb") as stream:
                        start_rows = self._replay.load_rows(stream)
                    contiguous_from = np.where(start_rows > previous_end_rows, start_rows, contiguous_from)
                self._end_rows[path] = row_counts.copy()
            is_complete = (contiguous_from <= np.maximum(row_counts - self._replay.rows_per_stream, 0)).all()
            problem = None if is_complete else f"A replay segment is missing from {self._directory}"
        except zstd.ZstdError, EOFError, ValueError, SyntaxError, TokenError:  # NumPy parses its header as Python
            problem = f"{path} is corrupt"
        if problem:
            log.warning("%s: the replay buffer will be refilled before updates continue.", problem)
            self.clear_buffer()
        self._saved_row_counts = row_counts.copy()

    def clear_buffer(self) -> None:
        self._replay.written_row_counts[:] = 0
        self._end_rows.clear()
        self._delete_partial_files()
        for path in [self._snapshot_path, *self._get_segment_paths()]:
            path.unlink(missing_ok=True)

    def _delete_partial_files(self) -> None:
        """Each segment has a unique name, so no later write replaces the temporary file of a killed one."""
        for path in self._directory.glob(get_partial_path(Path("replay*.zst")).name):
            path.unlink()

    def _get_segment_paths(self) -> list[Path]:
        return sorted(self._directory.glob(f"replay-{'[0-9]' * _ROW_COUNT_DIGITS}.zst"))
