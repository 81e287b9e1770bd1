"""One progress line for a sweep whose jobs run in other processes."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from time import monotonic

from attnrl.config.schema import Config
from attnrl.errors import UserError
from attnrl.storage.run_directory import RunDirectory
from attnrl.training.plan import RunPlan

_PRINT_INTERVAL_SECONDS = 15


class SweepMonitor:
    """Reads the progress of each job from its result.json, so it works with any launcher."""

    def __init__(self, configs: Mapping[RunDirectory, Config]) -> None:
        self._configs = configs
        self._final_steps: dict[RunDirectory, int] = {}  # of the finished jobs; below `total_steps` if stopped early
        self._stop_event = threading.Event()
        self._initial_steps, _ = self._read_progress()
        self._start_time = monotonic()

    def start(self) -> None:
        threading.Thread(target=self._print_periodically, daemon=True).start()

    def stop(self) -> None:
        self._stop_event.set()

    def format_progress(self) -> str:
        steps, running_count = self._read_progress()
        total_steps = sum(self._final_steps.get(run, cfg.total_steps) for run, cfg in self._configs.items())
        line = (
            f"sweep: {len(self._final_steps)} of {len(self._configs)} jobs finished, {running_count} running, "
            f"{steps:,}/{total_steps:,} steps"
        )
        if steps > self._initial_steps:
            rate = (steps - self._initial_steps) / (monotonic() - self._start_time)
            line += f", {rate:,.0f} steps/s, about {timedelta(seconds=round((total_steps - steps) / rate))} left"
        return line

    def _print_periodically(self) -> None:
        while not self._stop_event.wait(_PRINT_INTERVAL_SECONDS):
            print(self.format_progress(), flush=True)

    def _read_progress(self) -> tuple[int, int]:
        """Return the steps taken by all jobs, and the number of running jobs."""
        unfinished_steps = running_count = 0
        for run in self._configs.keys() - self._final_steps.keys():
            cfg = self._configs[run]
            with suppress(UserError, OSError, KeyError):  # not started, or unreadable: the final table reports it
                result = run.get_finished_results().get(cfg.total_steps) or run.read_result()
                steps = min(result["env_steps"], cfg.total_steps)
                if RunPlan(cfg, result).is_finished:
                    self._final_steps[run] = steps
                else:
                    unfinished_steps += steps
                    running_count += run.get_state(result) == "running"
        return unfinished_steps + sum(self._final_steps.values()), running_count
