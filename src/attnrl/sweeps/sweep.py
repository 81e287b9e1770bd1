"""The state of one command, and the summary that ends a multirun."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from attnrl.reporting import status
from attnrl.storage.run_directory import RunDirectory, find_runs
from attnrl.sweeps.progress_tracker import SweepProgressTracker

# Hydra instantiates its callbacks from the config, so they cannot receive the state as an argument.
active_sweep: ContextVar[Sweep] = ContextVar("active_sweep")


@dataclass
class Sweep:
    """`SweepValidationCallback` sets its fields. A single run is a sweep of one job."""

    output_directory: Path | None = None  # of the run, or of the multirun; None until validation has passed
    is_multirun: bool = False
    total_steps: dict[RunDirectory, int] = field(default_factory=dict)  # empty under an adaptive sweeper
    contrasts: list[str] = field(default_factory=list)  # of the jobs; the config.yaml of a finished run may lack them
    progress_tracker: SweepProgressTracker = field(default_factory=SweepProgressTracker)
    job_initializers: list[Callable[[], None]] = field(default_factory=list)  # called in each job process
    cleanup: ExitStack = field(default_factory=ExitStack)  # closed when Hydra returns
    unfinished_runs: list[str] = field(default_factory=list)

    @contextmanager
    def use_as_active_sweep(self) -> Iterator[None]:
        with active_sweep.set(self), self.cleanup:
            yield


def print_status_table(sweep: Sweep) -> list[str]:
    """Print the status of each job of a multirun, and return the names of the unfinished runs."""
    if not (directory := _get_multirun_directory(sweep)):
        return []
    runs = list(sweep.total_steps) or find_runs([directory])
    rows = [status.get_status_row(run, run.path.name, sweep.total_steps.get(run, 0)) for run in runs]
    print("\n" + status.format_status_table(rows), flush=True)
    return [run.path.name for run, row in zip(runs, rows, strict=True) if row.state != "finished"]


def write_report(sweep: Sweep) -> None:
    if (directory := _get_multirun_directory(sweep)) and find_runs([directory]):
        from attnrl.reporting import console  # imports Matplotlib and pandas

        console.write_report([directory], None, None, False, set(sweep.total_steps.values()), (), sweep.contrasts)


def _get_multirun_directory(sweep: Sweep) -> Path | None:
    directory = sweep.output_directory
    return directory if sweep.is_multirun and directory and directory.is_dir() else None
