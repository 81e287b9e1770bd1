"""A run's CSV logs: append-only files, which a resume truncates to its checkpoint."""

import csv
import io
import math
import os
from collections.abc import Sequence
from pathlib import Path

from attnrl.errors import UserError
from attnrl.storage.files import write_text


class CsvLog:
    """Opens `path` for appending, without the rows after `env_steps`.

    Args:
        columns: For a new file. An existing one keeps its own.
        row_count: The number of rows up to `env_steps` that the checkpoint recorded, if it did.
    """

    def __init__(self, path: Path, columns: Sequence[str], env_steps: int, row_count: int | None) -> None:
        rows: list[list[str]] = []
        if env_steps and path.exists():
            columns, rows = _read_rows(path, env_steps)
            if row_count is not None and len(rows) != row_count:
                raise UserError(describe_row_count_mismatch(path, len(rows), row_count))
        self.row_count = len(rows)
        self.last_env_steps = float(rows[-1][0]) if rows else 0.0
        self._path = path
        self._rewrite_file(columns, rows)

    def append_row(self, row: dict[str, float]) -> None:
        """A name that is not yet a column becomes one, which is empty in the earlier rows."""
        if new_columns := [name for name in row if name not in self._columns]:
            self._file.close()
            columns, rows = _read_rows(self._path, math.inf)
            self._rewrite_file([*columns, *new_columns], [[*fields, *("" for _ in new_columns)] for fields in rows])
        self._writer.writerow({name: _format_number(value) for name, value in row.items()})
        self.row_count += 1
        self.last_env_steps = row["env_steps"]

    def _rewrite_file(self, columns: Sequence[str], rows: list[list[str]]) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([columns, *rows])
        write_text(self._path, text.getvalue())
        self._columns = set(columns)
        self._file = self._path.open("a", newline="", encoding="utf-8")
        self._writer = csv.DictWriter(self._file, columns, lineterminator="\n")

    def flush(self) -> None:
        self._file.flush()

    def sync_to_disk(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def describe_row_count_mismatch(path: Path, actual: int, expected: int) -> str:
    return f"{path} has {actual:,} rows, and the run wrote {expected:,}. Restore the file, or delete it."


def describe_format_error(path: Path) -> str:
    return f"{path} is not a table of numbers that starts with env_steps. Save it as comma-separated UTF-8."


def _read_rows(path: Path, env_steps: float) -> tuple[list[str], list[list[str]]]:
    """Return the header, and the sorted rows up to `env_steps`. An incomplete row, as after SIGKILL, is dropped."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            header, *rows = csv.reader(file)
        if header[0] != "env_steps":
            raise UserError(describe_format_error(path))
        rows = [row for row in rows if len(row) == len(header) and any(row) and float(row[0]) <= env_steps]
    except ValueError, IndexError, csv.Error:
        raise UserError(describe_format_error(path)) from None
    return header, sorted(rows, key=lambda row: float(row[0]))


def _format_number(value: float) -> float | str:
    return int(value) if float(value).is_integer() else f"{value:.7g}"
