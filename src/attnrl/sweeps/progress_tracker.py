"""The progress of a sweep whose jobs run sequentially, printed as each job starts to train."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from time import monotonic

from attnrl.storage.run_directory import RunDirectory


class SweepProgressTracker:
    def __init__(self, remaining_steps: Mapping[Path, int] | None = None) -> None:
        """`remaining_steps` has each job's resolved run directory, in launch order."""
        self._remaining_steps = remaining_steps or {}
        # Of the jobs that this command has finished. Earlier jobs may have run on other hardware.
        self._step_count = 0
        self._elapsed_seconds = 0.0

    @contextmanager
    def track_job(self, run: RunDirectory) -> Iterator[None]:
        if (path := run.path.resolve()) in self._remaining_steps and len(self._remaining_steps) > 1:
            print(self._format_progress(path), flush=True)
        initial_steps = run.read_result_if_exists().get("env_steps", 0)
        start_time = monotonic()
        yield
        self._step_count += max(run.read_result()["env_steps"] - initial_steps, 0)
        self._elapsed_seconds += monotonic() - start_time

    def _format_progress(self, path: Path) -> str:
        job_index = list(self._remaining_steps).index(path)
        steps_by_job = list(self._remaining_steps.values())[job_index:]
        steps = sum(steps_by_job)
        line = f"{path.name}: job {job_index + 1} of {len(self._remaining_steps)}. The sweep has {steps:,} steps left"
        if self._step_count > max(steps_by_job) / 2:  # the rate of a few steps is mostly start-up and evaluation
            line += f", about {timedelta(seconds=round(steps * self._elapsed_seconds / self._step_count))}"
        return line
