"""Commands that differ only in setting a default explicitly, such as `model=mlp`, use the same run."""

from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from attnrl.config.attention_keys import drop_unused_keys
from attnrl.config.identity import get_experiment_values
from attnrl.config.migrations import migrate_config
from attnrl.config.schema import Config
from attnrl.errors import UserError
from attnrl.storage.run_directory import RunDirectory


class EquivalentRunFinder:
    """Reads each stored config once, so use a new finder for each command."""

    def __init__(self) -> None:
        self._read_runs = cache(_read_runs)

    def find_run(self, run: RunDirectory, cfg: Config) -> RunDirectory | None:
        """Return a sibling of `run` with the same experiment as `cfg`, if `run` has not been created."""
        if run.path.exists(follow_symlinks=False):
            return None
        if not (siblings := self._read_runs(run.path.parent, cfg.seed)):
            return None
        values = drop_unused_keys(get_experiment_values(asdict(cfg)))
        return next((sibling for sibling, stored_values in siblings if stored_values == values), None)


def remove_dangling_link(run: RunDirectory) -> None:
    """Remove `run` if it is a symbolic link to a sibling that has been moved or deleted."""
    if run.path.is_symlink() and len(run.path.readlink().parts) == 1 and not run.path.exists():
        run.path.unlink()


def _read_runs(directory: Path, seed: int) -> list[tuple[RunDirectory, dict[str, Any]]]:
    runs = []
    for path in sorted(directory.glob(f"*seed={seed}")):
        with suppress(UserError, OSError, KeyError, TypeError):  # `attnrl status` reports a corrupt run
            if not path.is_symlink() and (run := RunDirectory(path)).exists():
                runs.append((run, drop_unused_keys(get_experiment_values(migrate_config(run.read_config())))))
    return runs
