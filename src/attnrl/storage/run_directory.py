"""The run directory, which is the complete record of a run. Reading it does not import PyTorch."""

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import yaml

from attnrl.errors import UserError
from attnrl.storage.files import validate_contained, write_text
from attnrl.storage.results import RESULT_FORMAT, RunResult, is_valid_result

# What training opens in place or writes into. Its other files are replaced by a rename, which follows no link.
_WRITTEN_IN_PLACE = ".lock", "checkpoints", "evaluations", "pictures", "profiles", "tensorboard", "wandb"


class RunLockedError(UserError):
    """Another process is writing this run."""


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> RunDirectory:
        run = cls(Path(path))
        if not run.exists():
            nested_runs = find_runs([run.path]) if run.path.is_dir() else []
            hint = f" Name one of the runs in it, such as {nested_runs[0].path}." if nested_runs else ""
            raise UserError(f"{path} is not a run directory: it has no result.json and config.yaml.{hint}")
        return run

    def exists(self) -> bool:
        return (self.path / "result.json").is_file() and (self.path / "config.yaml").is_file()

    @property
    def episodes_file(self) -> Path:
        return self.path / "episodes.csv"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def eval_curve_file(self) -> Path:
        return self.path / "eval_curve.csv"

    @property
    def checkpoint_directory(self) -> Path:
        return self.path / "checkpoints"

    @property
    def last_checkpoint(self) -> Path:
        return self.checkpoint_directory / "last.ckpt"

    @property
    def previous_checkpoint(self) -> Path:
        return self.checkpoint_directory / "previous.ckpt"

    @property
    def evaluation_directory(self) -> Path:
        return self.path / "evaluations"

    def has_checkpoint(self) -> bool:
        return self.last_checkpoint.exists() or self.previous_checkpoint.exists()

    def read_config(self) -> dict[str, Any]:
        return self._read_mapping("config.yaml", lambda text: yaml.load(text, yaml.CSafeLoader))

    def read_result(self) -> RunResult:
        result = self._read_mapping("result.json", json.loads)
        if result.get("format") != RESULT_FORMAT:
            raise UserError(
                f"{self.path} has format {result.get('format')}, and this attnrl reads {RESULT_FORMAT}. Upgrade it."
            )
        if not is_valid_result(result):
            raise UserError(f"{self.path / 'result.json'} is corrupt: a field is missing or has the wrong type.")
        return cast(RunResult, result)

    def get_finished_results(self) -> dict[int, RunResult]:
        """Return the archived results, and the current one if it is finished, keyed by `total_steps`."""
        results: list[Any] = []
        for evaluation in self.read_evaluations("final").values():
            if isinstance(archived := evaluation.pop("result", None), dict) and "stopped_early" not in archived:
                results.append(archived | {"eval": evaluation})
        results.append(self.read_result_if_exists())
        finished = [result for result in results if result.get("status") == "finished" and is_valid_result(result)]
        return {result["total_steps"]: result for result in finished}

    def read_evaluations(self, kind: str) -> dict[Path, dict[str, Any]]:
        """Return the content of each evaluations/<kind>-<n>.json that is not corrupt, in order of n."""
        evaluations = {}
        for file in sorted(self.evaluation_directory.glob(f"{kind}-*.json"), key=lambda file: (len(file.name), file)):
            with suppress(UserError):
                evaluations[file] = self._read_mapping(f"evaluations/{file.name}", json.loads)
        return evaluations

    def archive_result(self, result: RunResult) -> None:
        """Keep a finished `result`, which a continuation is about to replace, as evaluations/final-N.json."""
        other_fields = {name: value for name, value in result.items() if name != "eval"}
        self.add_evaluation("final", {"env_steps": result["env_steps"], **result["eval"], "result": other_fields})

    def read_result_if_exists(self) -> RunResult:
        """Return {} before the run starts. A run that could not start has only `status` and `error`."""
        return self.read_result() if (self.path / "result.json").exists() else {}

    def _read_mapping(self, name: str, parse: Callable[[bytes], Any]) -> dict[str, Any]:
        if (self.path / name).exists() and not (self.path / name).is_file():  # reading a pipe would block
            raise UserError(f"{self.path / name} is not a regular file.")
        try:
            return dict(parse((self.path / name).read_bytes()))
        except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
            raise UserError(f"{self.path / name} is corrupt: {str(error).splitlines()[0]}") from None

    def write_config(self, settings: dict[str, Any]) -> None:
        write_text(self.path / "config.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))

    def write_result(self, result: RunResult) -> None:
        write_text(self.path / "result.json", json.dumps({"format": RESULT_FORMAT, **result}, indent=2) + "\n")

    def add_evaluation(self, kind: str, evaluation: dict[str, Any]) -> Path:
        """Write `evaluation` to evaluations/<kind>-<n>.json with the lowest unused n, and return the path."""
        validate_contained(self.path, "evaluations", "evaluations/.lock")
        self.evaluation_directory.mkdir(exist_ok=True)
        with (self.evaluation_directory / ".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            number = 1
            while (file := self.evaluation_directory / f"{kind}-{number}.json").exists():
                number += 1
            write_text(file, json.dumps({"format": RESULT_FORMAT} | evaluation, indent=2) + "\n")
        return file

    def get_state(self, result: RunResult) -> str:
        """Return the recorded status, or "interrupted" for a "running" run whose process no longer exists."""
        return "interrupted" if result["status"] == "running" and self.get_lock_owner() is None else result["status"]

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the run's lock, which the kernel releases when the process exits for any reason."""
        validate_contained(self.path, *_WRITTEN_IN_PLACE)
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a") as lock:
            for _ in range(10):  # `get_lock_owner` holds it briefly
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    time.sleep(0.05)
            else:
                raise RunLockedError(f"Another process is writing {self.path}. Wait for it, or use another study=NAME.")
            lock.truncate(0)
            print(os.getpid(), file=lock, flush=True)
            yield

    def get_lock_owner(self) -> int | None:
        """Return the id of the process that holds the lock, or None."""
        file = self.path / ".lock"
        if not file.is_file():
            return None
        try:
            with file.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read_text() or 0)
        return None


def find_runs(directories: Iterable[str | os.PathLike[str]]) -> list[RunDirectory]:
    """Return every run in or below `directories`, without duplicates."""
    runs: list[RunDirectory] = []
    visited: set[Path] = set()
    for directory in directories:
        if not Path(directory).is_dir():
            raise UserError(f"{directory} is not a directory.")
        for parent, children, files in os.walk(directory, followlinks=True):
            children.sort(key=lambda child: (Path(parent, child).is_symlink(), child))  # a run keeps its own name
            if (real_path := Path(parent).resolve()) in visited:  # through a symbolic link, perhaps a loop
                children.clear()
            elif "result.json" in files and ("config.yaml" in files or ".lock" in files):  # or it failed to start
                runs.append(RunDirectory(Path(parent)))
                children.clear()
            visited.add(real_path)
            # A link to an ancestor would add the rest of that ancestor's tree.
            children[:] = [child for child in children if not real_path.is_relative_to(Path(parent, child).resolve())]
    return runs
