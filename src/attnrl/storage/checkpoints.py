"""Checkpoint files: plain data that loads with `weights_only=True`."""

import io
import logging
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from attnrl.errors import UserError
from attnrl.storage.files import open_atomically
from attnrl.storage.migrations import CHECKPOINT_FORMAT, migrate_checkpoint
from attnrl.storage.run_directory import RunDirectory

log = logging.getLogger(__name__)

type Checkpoint = dict[str, Any]


class CorruptCheckpointError(UserError):
    pass


def save_checkpoint(path: Path, checkpoint: Checkpoint, backup_path: Path | None = None) -> None:
    buffer = io.BytesIO()  # `torch.save` would hide a full disk behind an error of its own
    torch.save({"format": CHECKPOINT_FORMAT} | checkpoint, buffer)
    with open_atomically(path, backup_path) as file:
        file.write(buffer.getbuffer())


def load_checkpoint(path: Path) -> Checkpoint:
    buffer = io.BytesIO(path.read_bytes())  # one read, as a running trainer may replace the file
    try:
        with zipfile.ZipFile(buffer) as archive:
            # `torch.load` ignores the checksums, and returns uninitialized memory for an entry marked as a directory.
            if archive.testzip() or any(entry.external_attr for entry in archive.infolist()):
                raise zipfile.BadZipFile
        buffer.seek(0)
        checkpoint = torch.load(buffer, map_location="cpu", weights_only=True)
    except Exception:  # the type depends on which byte is corrupt
        raise CorruptCheckpointError(f"{path} is corrupt.") from None
    if not isinstance(checkpoint, dict) or migrate_checkpoint(checkpoint).get("format") != CHECKPOINT_FORMAT:
        raise UserError(f"{path} is not a checkpoint in a format up to {CHECKPOINT_FORMAT}, which this attnrl reads.")
    return checkpoint


def is_loadable(value: Any) -> bool:
    """Return whether a checkpoint that contains `value` could be loaded."""
    buffer = io.BytesIO()
    try:
        torch.save(value, buffer)
        torch.load(io.BytesIO(buffer.getvalue()), map_location="cpu", weights_only=True)
    except pickle.PickleError, TypeError, AttributeError:
        return False
    return True


def load_run_or_checkpoint(path: Path) -> Checkpoint:
    """Return the checkpoint file at `path`, or the newest checkpoint of the run directory at `path`."""
    if path.is_file():
        if path.suffix != ".ckpt":
            raise UserError(f"{path} is not a checkpoint. Name a run directory, or a .ckpt file.")
        return load_checkpoint(path)
    if not path.exists():
        raise UserError(f"{path} does not exist. Name a run directory, or one of its checkpoints.")
    run = RunDirectory.open(path)
    if (checkpoint := load_last_checkpoint(run)) is None:
        is_finished = run.read_result()["status"] == "finished"  # then its command would skip it
        hint = "Retrain it under another study=NAME" if is_finished else "Train it first"
        raise UserError(f"{path} has no checkpoint, so there is no agent to load. {hint}.")
    return checkpoint


def save_last_checkpoint(run: RunDirectory, checkpoint: Checkpoint) -> None:
    save_checkpoint(run.last_checkpoint, checkpoint, backup_path=run.previous_checkpoint)


def load_last_checkpoint(run: RunDirectory, rename_corrupt: bool = False) -> Checkpoint | None:
    """Return the newest valid checkpoint, or None if `run` has no checkpoint file."""
    corrupt_paths: list[Path] = []
    for path in (run.last_checkpoint, run.previous_checkpoint):
        try:
            checkpoint = load_checkpoint(path)
        except FileNotFoundError:  # between the two renames of a save, last.ckpt does not exist
            continue
        except CorruptCheckpointError:
            corrupt_paths.append(path)
            continue
        if corrupt_paths:
            log.warning("%s is corrupt: using %s, from step %d.", corrupt_paths[0], path.name, checkpoint["env_steps"])
            if rename_corrupt:  # otherwise the next save would rotate it over the valid checkpoint
                corrupt_paths[0].replace(corrupt_paths[0].with_suffix(".corrupt"))
        return checkpoint
    if corrupt_paths:
        raise CorruptCheckpointError(
            f"{corrupt_paths[0]} is corrupt, and there is no valid earlier checkpoint. "
            "Move the run directory away to restart the run."
        )
    return None
