"""Training runs as subprocesses that report their progress."""

import contextlib
import csv
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BENCHMARKS_DIRECTORY = Path(__file__).parents[1]
ATTNRL_COMMAND = [sys.executable, "-m", "attnrl"]


class Progress(NamedTuple):
    seconds: float  # of training, without start-up
    steps: float
    score: float = float("nan")  # the mean of the last 30 training episodes

    def __str__(self):
        return f"{self.score:.1f} after {self.seconds:,.0f} s and {self.steps:,.0f} steps"


class StopTraining(Exception):
    """Raise it inside `start_process` to interrupt the command instead of waiting for it."""


def train_attnrl(overrides, env_id):
    """Yield the `Progress` of one run, until the generator is closed."""
    overrides = f"env.id={env_id} total_steps=100M logger.every_steps=1000 hydra.run.dir=. {overrides}"
    with (
        tempfile.TemporaryDirectory() as directory,
        start_process([*ATTNRL_COMMAND, "train", *overrides.split()], directory) as process,
    ):
        for row in follow_csv(Path(directory, "metrics.csv"), process):
            yield Progress(float(row["seconds"]), int(row["env_steps"]))
    raise RuntimeError(f"attnrl train {overrides} exited early.")


@contextlib.contextmanager
def start_process(command, directory, stdout=subprocess.DEVNULL):
    """Wait for the command on a normal exit, and terminate its process group on any exit.

    Raises:
        RuntimeError: Its exit code is not 0. The message is the end of its stderr.
    """
    with (
        tempfile.TemporaryFile("w+") as stderr,
        subprocess.Popen(command, cwd=directory, stdout=stdout, stderr=stderr, text=True, process_group=0) as process,
    ):
        try:
            yield process
            if process.wait():
                stderr.seek(0)
                raise RuntimeError(stderr.read()[-3000:])
        except StopTraining:
            pass
        finally:
            for signal_number in (signal.SIGINT, signal.SIGKILL):
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal_number)
                    process.wait(10)


def follow_csv(path, process):
    """Yield each row of the CSV file at `path` as `process` writes it, until `process` exits."""
    row_count = 0
    has_exited = False
    while not has_exited:
        time.sleep(0.25)
        has_exited = process.poll() is not None
        # The header is read each time, because a new metric adds a column.
        header, *lines = (path.read_text().split("\n")[:-1] if path.exists() else []) or [""]
        yield from csv.DictReader([header, *lines[row_count:]])
        row_count = len(lines)
