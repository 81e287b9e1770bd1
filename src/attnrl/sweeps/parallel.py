"""Sweeps under Hydra's joblib launcher: dividing the cores among the jobs, and stopping all jobs together."""

import math
import os
import signal
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
from omegaconf import DictConfig, read_write

from attnrl.runtime import fork_server
from attnrl.runtime.signals import SignalExit, StopRequest
from attnrl.storage.run_directory import find_runs
from attnrl.sweeps import composition, hydra_compat


@dataclass(kw_only=True)
class JobProcess:
    """The state of one of joblib's processes."""

    launcher_pid: int
    core_count: int
    stop_request: StopRequest  # outlives a job, so that a stopped process starts no other


_job_process: JobProcess | None = None  # set once, by joblib's initializer


def get_job_process() -> JobProcess | None:
    """Return None outside joblib's processes."""
    return _job_process


def get_concurrent_job_count(n_jobs: int, core_count: int, cores_per_job: int, max_job_count: int) -> int:
    """`n_jobs` is joblib's setting. Its default, -1, runs as many jobs as it takes to occupy all cores."""
    if n_jobs == -1:
        job_count = math.ceil(core_count / cores_per_job)
    else:
        job_count = n_jobs if n_jobs > 0 else core_count + 1 + n_jobs
    return max(min(job_count, core_count, max_job_count), 1)


def configure_launcher(config: DictConfig, cores_per_job: int, max_job_count: int, cleanup: ExitStack) -> int:
    """Divide the cores among the jobs, and return the number of concurrent jobs. With 1 they run in this process."""
    from attnrl.runtime import hardware  # imports PyTorch, which `--help` does not need

    launcher = config.hydra.launcher
    core_count = hardware.get_cpu_count()
    job_count = get_concurrent_job_count(launcher.n_jobs, core_count, cores_per_job, max_job_count)
    with read_write(launcher):
        launcher.n_jobs = job_count
        launcher.batch_size = "1"
    if job_count > 1:
        fork_server.enable_safe_path()
        cleanup.callback(fork_server.restore_safe_path)
        handler = partial(_stop_jobs, Path(composition.resolve_hydra_key(config, "hydra.sweep.dir")))
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            cleanup.callback(signal.signal, signal_number, signal.signal(signal_number, handler))
        initializer = partial(_initialize_job_process, os.getpid(), core_count // job_count)
        cleanup.enter_context(hydra_compat.initialize_joblib_processes(initializer))
    return job_count


def _stop_jobs(sweep_directory: Path, signal_number: int, _: object) -> None:
    """Wait for the jobs' checkpoints, because joblib kills its processes as soon as an exception reaches it."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    child_pids = {child.pid for child in psutil.Process().children()}
    while sweep_directory.is_dir() and (
        lock_owners := child_pids & {run.get_lock_owner() for run in find_runs([sweep_directory])}
    ):
        for pid in lock_owners:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        time.sleep(0.2)
    raise SignalExit(signal_number)


def _initialize_job_process(launcher_pid: int, core_count: int) -> None:
    global _job_process
    _job_process = JobProcess(launcher_pid=launcher_pid, core_count=core_count, stop_request=StopRequest())
    _job_process.stop_request.install_handlers()
    fork_server.restore_safe_path()
    threading.Thread(target=_exit_with_parent, args=(launcher_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.1)
    os._exit(1)
