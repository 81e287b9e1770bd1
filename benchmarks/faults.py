"""Sends signals to a sweep at random times, validates its files, and runs the same command again. Linux only.

    python benchmarks/faults.py [--kills 50] [--seed 0] [--output-directory DIRECTORY]

Each kill waits until a run's files show its phase. The trainer process is suspended while the phase is
confirmed and the signal is sent, so that the signal arrives in that phase.
If the sweep finishes before the last kill, its total_steps is increased.
"""

import argparse
import contextlib
import csv
import ctypes
import itertools
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from compression import zstd
from pathlib import Path
from typing import NamedTuple

import psutil

from attnrl.errors import UserError
from attnrl.storage import checkpoints
from attnrl.storage.run_directory import RunDirectory, find_runs

OVERRIDES = "env=recall model=lstm checkpoint.every_seconds=0.2 checkpoint.keep_every_steps=4000 algo.rollout_steps=10"
TIMEOUT_SECONDS = 300
PR_SET_CHILD_SUBREAPER = 36
SIGNAL_TARGETS = [
    (signal.SIGKILL, "parent"),
    (signal.SIGTERM, "parent"),
    (signal.SIGINT, "group"),  # Ctrl-C
    (signal.SIGTERM, "group"),  # as SLURM and systemd send it
    (signal.SIGKILL, "worker"),
    (signal.SIGTERM, "worker"),
]


class Kill(NamedTuple):
    signal_number: signal.Signals
    target: str
    phase: str


def sample_kills(rng: random.Random, count: int) -> list[Kill]:
    """Sample combinations of signal, target and phase without replacement, until all are used. Then repeat."""
    kills = [Kill(*target, phase) for target in SIGNAL_TARGETS for phase in PHASE_PREDICATES]
    kills = [kill for kill in kills if (kill.target, kill.phase) != ("worker", "evaluation")]  # it has no workers
    kills += [Kill(*target, "start-up") for target in SIGNAL_TARGETS[:3]]
    return list(itertools.islice((kill for _ in range(count) for kill in rng.sample(kills, len(kills))), count))


class SweepProcess:
    """One launch of the sweep."""

    def __init__(self, overrides: list[str], directory: Path) -> None:
        self.directory = directory
        self.log_path = directory / "output.txt"
        with self.log_path.open("w") as log_file:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "attnrl", "train", "-m", *overrides],
                cwd=directory,
                env=os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"},
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's `&` ignores it
            )
        self.pids = {self.process.pid}

    def wait_until(self, condition: Callable[[], object], poll_seconds: float = 0.05) -> bool:
        """Poll `condition` every `poll_seconds`. Return False if the process exits before it holds."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.process.poll() is None:
            if condition():
                return True
            if time.monotonic() > deadline:
                sys.exit(f"The sweep timed out after {TIMEOUT_SECONDS} s:\n{self.log_path.read_text()}")
            time.sleep(poll_seconds)
        return False

    def inject_kill(self, kill: Kill, rng: random.Random) -> bool:
        """Send the signal of `kill` during `kill.phase`. Return False if the sweep finished first."""
        if kill.phase == "start-up":
            time.sleep(rng.uniform(0.5, 4))
            return self.process.poll() is None and self._send_signal(kill, self.process.pid)
        return self.wait_until(lambda: any(self._try_kill(kill, run, rng) for run in find_runs([self.directory])))

    def _try_kill(self, kill: Kill, run: RunDirectory, rng: random.Random) -> bool:
        if not (trainer_pid := run.get_lock_owner()):
            return False
        target_pids = get_worker_pids(trainer_pid) if kill.target == "worker" else [self.process.pid]
        if not target_pids or not (is_evaluating if kill.phase == "evaluation" else is_training)(run):
            return False
        if kill.phase == "checkpointing":  # first skip any partial file that an earlier kill left
            self.wait_until(lambda: not is_checkpointing(run) or not run.get_lock_owner())
            self.wait_until(lambda: is_checkpointing(run) or not run.get_lock_owner(), poll_seconds=0.0003)
        else:
            time.sleep(rng.uniform(0, 0.3))
        with contextlib.suppress(psutil.NoSuchProcess), suspend_process(psutil.Process(trainer_pid)):
            return PHASE_PREDICATES[kill.phase](run) and self._send_signal(kill, rng.choice(target_pids))
        return False

    def _send_signal(self, kill: Kill, pid: int) -> bool:
        self.pids |= {child.pid for child in get_descendants()}
        try:
            (os.killpg if kill.target == "group" else os.kill)(pid, kill.signal_number)
        except ProcessLookupError:
            return False
        return True

    def verify_exit(self, kill: Kill | None) -> None:
        """Wait for the exit, and check the exit code, the output, the released resources and the files."""
        self.wait_until(lambda: False)
        exit_code = self.process.returncode
        output = self.log_path.read_text()
        is_clean_stop = kill and kill.signal_number != signal.SIGKILL and kill.phase != "start-up"
        if kill and kill.phase == "start-up":  # a library may convert a Ctrl-C during its import to any error
            if exit_code == 0:
                sys.exit(f"{kill} was ignored:\n{output}")
        elif exit_code != (128 + kill.signal_number if is_clean_stop else -kill.signal_number if kill else 0):
            sys.exit(f"Exit code {exit_code} after {kill}:\n{output}")
        elif "Traceback" in output or " failed" in output:
            sys.exit(f"An error after {kill}:\n{output}")
        if processes := psutil.wait_procs(get_descendants(), timeout=60)[1]:
            sys.exit(f"Processes leaked after {kill}: {processes}")
        if names := find_shared_memory(self.pids):
            sys.exit(f"Shared memory leaked after {kill}: {names}")
        for run in find_runs([self.directory]):
            if errors := list(find_corruption(run)):
                sys.exit(f"{run.path} after {kill}: {errors}")
            if is_clean_stop and has_lost_steps(run):
                sys.exit(f"{run.path} lost steps in a clean stop: {kill}")


@contextlib.contextmanager
def suspend_process(process: psutil.Process) -> Iterator[None]:
    process.suspend()
    try:
        while process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
            time.sleep(0.001)
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


def is_training(run: RunDirectory) -> bool:
    return has_saved_since_launch(run) and read_last_logged_step(run) < run.read_result()["total_steps"]


def is_checkpointing(run: RunDirectory) -> bool:
    return (run.checkpoint_directory / ".last.ckpt.partial").exists()


def is_evaluating(run: RunDirectory) -> bool:
    result = run.read_result()
    has_all_steps = result["status"] == "running" and result["env_steps"] >= result["total_steps"]
    return has_all_steps and has_saved_since_launch(run) and not is_checkpointing(run)


PHASE_PREDICATES = {"training": is_training, "checkpointing": is_checkpointing, "evaluation": is_evaluating}


def has_saved_since_launch(run: RunDirectory) -> bool:
    with contextlib.suppress(FileNotFoundError):  # a save renames last.ckpt before it writes the new one
        return run.last_checkpoint.stat().st_mtime_ns > (run.path / ".lock").stat().st_mtime_ns
    return False


def read_column(path: Path, name: str) -> list[float]:
    if not path.exists():
        return []
    with path.open(newline="") as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def read_last_logged_step(run: RunDirectory) -> float:
    """Return the last step in metrics.csv, or 0."""
    return max(read_column(run.metrics_file, "env_steps"), default=0)


def has_lost_steps(run: RunDirectory) -> bool:
    checkpoint = checkpoints.load_last_checkpoint(run)
    has_stopped = run.read_result()["status"] != "running"
    return has_stopped and read_last_logged_step(run) > (checkpoint["env_steps"] if checkpoint else 0)


def find_corruption(run: RunDirectory) -> Iterator[str]:
    """Yield a message for each invalid file of `run`."""
    try:
        run.read_config()
        run.read_result()
        for path in run.checkpoint_directory.glob("*.ckpt"):
            if not all(tensor.isfinite().all() for tensor in checkpoints.load_checkpoint(path)["network"].values()):
                yield f"{path.name} has weights that are not finite"
        for path in run.checkpoint_directory.glob("replay*.zst"):
            with zstd.open(path, "rb") as stream:
                stream.read()
    except (UserError, zstd.ZstdError, EOFError) as error:
        yield str(error)
    for path in filter(Path.exists, (run.metrics_file, run.episodes_file)):
        if len({line.count(",") for line in path.read_text().splitlines()}) > 1:
            yield f"{path.name} has rows with different column counts"
        elif any(read_column(path, name) != sorted(read_column(path, name)) for name in ("env_steps", "seconds")):
            yield f"{path.name} is not sorted by env_steps and seconds"
    if len(steps := read_column(run.metrics_file, "env_steps")) != len(set(steps)):
        yield "metrics.csv has a duplicate row"


def get_descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def get_worker_pids(trainer_pid: int) -> list[int]:
    """Return the process ids of the trainer's workers, which are the children of its fork server."""
    with contextlib.suppress(psutil.Error):
        children = psutil.Process(trainer_pid).children()
        servers = [child for child in children if "forkserver" in " ".join(child.cmdline())]
        return [worker.pid for server in servers for worker in server.children()]
    return []


def find_shared_memory(pids: set[int]) -> list[str]:
    """Return the segments that `pids` created. PyTorch and joblib put the process id in the name."""
    names = (path.name for path in Path("/dev/shm").iterdir())
    return [name for name in names if pids & set(map(int, re.findall(r"[-_](\d+)[-_]", name)))]


def inject_faults(directory: Path, options: argparse.Namespace) -> None:
    rng = random.Random(options.seed)
    pending_kills = sample_kills(rng, options.kills)
    total_steps = step_increment = options.steps
    phase_counts = Counter[str]()
    launch_count = 0
    while True:
        job_count = 2 if rng.random() < options.parallel_fraction else 1
        overrides = [*OVERRIDES.split(), f"algo={options.algos}", f"total_steps={total_steps}", *options.overrides]
        sweep = SweepProcess([*overrides, f"hydra.launcher.n_jobs={job_count}"], directory)
        launch_count += 1
        pending_count_at_launch = len(pending_kills)
        fatal_kill = None
        while pending_kills and not fatal_kill and sweep.inject_kill(pending_kills[0], rng):
            kill = pending_kills.pop(0)
            phase_counts[kill.phase] += 1
            description = f"{kill.signal_number.name} to the {kill.target} in {kill.phase}"
            print(f"{phase_counts.total():3} {description}, n_jobs={job_count}", flush=True)
            fatal_kill = kill if kill.target != "worker" else None  # a killed worker is restarted
        sweep.verify_exit(fatal_kill)
        if fatal_kill:
            continue
        if not pending_kills:
            break
        if len(pending_kills) == pending_count_at_launch:  # on fast hardware the sweep may finish before any kill
            step_increment *= 2
        total_steps += step_increment

    results = [run.read_result() for run in find_runs([directory])]
    finished_count = sum(result["status"] == "finished" and result["env_steps"] >= total_steps for result in results)
    if finished_count != len(options.algos.split(",")):
        sys.exit(f"Not every run finished: {results}")
    by_phase = ", ".join(f"{count} in {phase}" for phase, count in phase_counts.items())
    print(f"\n{phase_counts.total()} kills in {launch_count} launches: {by_phase}")
    print(f"{finished_count} runs finished {total_steps:,} steps. No corrupt file; no leaked process or shared memory.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--algos", default="a3c,a2c,ppo,dqn")
    parser.add_argument("--steps", type=int, default=8_000, help="the initial total_steps, and its increment")
    parser.add_argument("--parallel-fraction", type=float, default=0.15, help="of launches with two parallel jobs")
    parser.add_argument("--output-directory", type=Path, help="an empty directory in which to keep the runs")
    parser.add_argument("overrides", nargs="*", default=["eval.episodes=3000"])
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans become children, so a leak is detected
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))  # so that the cleanup below kills the sweep
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = options.output_directory or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        try:
            inject_faults(directory, options)
        finally:
            for process in get_descendants():
                with contextlib.suppress(psutil.Error):
                    process.kill()


if __name__ == "__main__":
    main()
