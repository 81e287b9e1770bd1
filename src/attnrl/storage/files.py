"""Atomic file writes, which SIGKILL or a full disk cannot leave incomplete."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from attnrl.errors import UserError


def get_partial_path(path: Path) -> Path:
    """Return the temporary file that `open_atomically` writes for `path`."""
    return path.with_name(f".{path.name}.partial")


@contextmanager
def open_atomically(path: Path, backup_path: Path | None = None) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` once it is complete and synced. The previous file moves to `backup_path`."""
    partial_path = get_partial_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        partial_path.unlink(missing_ok=True)  # it may be a symbolic link
        with partial_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if backup_path and path.exists():
            path.replace(backup_path)
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)
    directory_descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory_descriptor)
    finally:
        os.close(directory_descriptor)


def validate_contained(directory: Path, *names: str) -> None:
    """Raise a `UserError` if writing to one of `names` in `directory` would follow a symbolic link out of it."""
    for name in names:
        if not (target := (directory / name).resolve()).is_relative_to(directory.resolve()):
            raise UserError(f"{directory / name} is a symbolic link to {target}, outside {directory}. Remove the link.")


def write_text(path: Path, text: str) -> None:
    with open_atomically(path) as file:
        file.write(text.encode())
