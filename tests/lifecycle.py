"""Functions that start, stop and inspect the small runs of the resume and fault tests."""

import contextlib
import os
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import support
from faulty_envs import FAULTY_ENV_OVERRIDES

from attnrl import cli
from attnrl.storage.run_directory import RunDirectory, find_runs

BENCHMARKS_DIRECTORY = support.TESTS_DIRECTORY.parent / "benchmarks"
faults = SimpleNamespace(**runpy.run_path(str(BENCHMARKS_DIRECTORY / "faults.py")))

TINY_OVERRIDES = (
    f"{FAULTY_ENV_OVERRIDES} model.centre_inputs=false "
    "algo.envs_per_worker=4 algo.rollout_steps=10 logger.every_steps=80"
)
OVERRIDES_BY_ALGO = {
    "a3c": "algo=a3c algo.workers=2",
    "a2c": "algo=a2c",
    "ppo": "algo=ppo algo.epochs=1",
    "pqn": "algo=pqn algo.epochs=1 algo.minibatches=4",
    "dqn": "algo=dqn algo.workers=1 algo.learning_starts=80 algo.steps_per_update=20 algo.replay_size=4000",
}
SEQUENTIAL_OVERRIDE = "hydra.launcher.n_jobs=1"  # jobs then run in this process, where mocks apply
CHECKPOINT_EVERY_ROLLOUT = "checkpoint.keep_every_steps=40 checkpoint.every_seconds=1e-9"


RUN = RunDirectory(Path("run"))


def train_tiny_run(*overrides, algo="a2c", steps=400):
    return support.train_run(RUN.path, TINY_OVERRIDES, OVERRIDES_BY_ALGO[algo], f"total_steps={steps}", *overrides)


def get_train_arguments(*overrides):
    return " ".join(
        ["train", *support.BASE_OVERRIDES, TINY_OVERRIDES, SEQUENTIAL_OVERRIDE, "algo=a2c total_steps=400", *overrides]
    ).split()


def call_cli(*arguments):
    """Run the command line in this process, without a sweep's report. Return its exit code or its error message."""
    with (
        mock.patch.object(sys, "argv", ["attnrl", *arguments]),
        mock.patch.object(sys, "path", sys.path.copy()),
        mock.patch.dict(os.environ),
        mock.patch("attnrl.sweeps.sweep.write_report"),
    ):
        try:
            cli.main()
        except SystemExit as exit_error:
            return exit_error.code
    return 0


def find_local_runs():
    return find_runs(["."])


def read_logged_steps(run=RUN):
    return faults.read_column(run.metrics_file, "env_steps")


def assert_run_complete(run, total_steps):
    """Assert that `run` is finished, has valid files, and has logged each 5-step episode of Recall once."""
    result = run.read_result()
    assert (result["status"], result["env_steps"]) == ("finished", total_steps)
    assert "error" not in result
    assert list(faults.find_corruption(run)) == []
    assert read_logged_steps(run)[-1] == total_steps
    assert sum(faults.read_column(run.episodes_file, "length")) == total_steps


def wait_until(condition, timeout_seconds=240):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition did not hold within {timeout_seconds} s."
        time.sleep(0.05)
    return result


def has_exited(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def launch_cli(arguments, **variables):
    """Start the command line in a new process group, with its output redirected to output.txt."""
    with Path("output.txt").open("w") as output:
        process = psutil.Popen(
            [*support.ATTNRL_COMMAND, *arguments],
            env=support.get_subprocess_env(**variables),
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def terminate_and_wait(process, send_signal):
    """Call `send_signal`. Return the exit code, once all descendants have exited and released their shared memory."""
    descendants = process.children(recursive=True)
    send_signal()
    exit_code = process.wait(240)
    wait_until(lambda: all(map(has_exited, descendants)))
    assert faults.find_shared_memory({process.pid, *(child.pid for child in descendants)}) == []
    return exit_code
