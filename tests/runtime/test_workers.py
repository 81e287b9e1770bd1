"""Worker processes: failures, timeouts, losses that are not finite, and resource limits."""

import os
import resource
import signal
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch
from faulty_envs import schedule_fault
from lifecycle import (
    OVERRIDES_BY_ALGO,
    RUN,
    assert_run_complete,
    call_cli,
    faults,
    get_train_arguments,
    launch_cli,
    terminate_and_wait,
    train_tiny_run,
    wait_until,
)

from attnrl.algorithms.common.worker import RolloutWorker
from attnrl.errors import UserError
from attnrl.runtime import hardware, pools
from attnrl.runtime.pools import ProcessPool, WorkerFailureError
from attnrl.runtime.signals import SignalExit
from attnrl.storage import checkpoints

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("working_directory")]


def get_worker_pids():
    return faults.get_worker_pids(os.getpid())


@pytest.mark.parametrize(("algo", "fault"), [("a3c", "raise"), ("a3c", "kill"), ("dqn", "kill")])
def test_a_failed_worker_is_restarted_and_counted(algo, fault, caplog):
    schedule_fault(fault)
    assert_run_complete(train_tiny_run(algo=algo), 400)
    assert RUN.read_result()["worker_restarts"] == faults.read_column(RUN.metrics_file, "worker_restarts")[-1] == 1
    assert {"raise": "RuntimeError", "kill": "signal 9"}[fault] in caplog.text
    assert get_worker_pids() == []


def test_a_hung_worker_is_restarted(caplog):
    schedule_fault("hang")
    assert_run_complete(train_tiny_run("trainer.worker_timeout_seconds=4", algo="a3c"), 400)
    assert RUN.read_result()["worker_restarts"] >= 1
    assert "no response within 4 s" in caplog.text
    assert get_worker_pids() == []


def test_repeated_failures_fail_the_run_with_the_workers_own_error(monkeypatch):
    monkeypatch.setattr(pools, "FAILURE_WINDOW_SECONDS", 0)  # a failure expires only when the worker returns a result
    schedule_fault("raise", at_step=1, max_count=4)
    with pytest.raises(WorkerFailureError, match=r"(?s)failed 4 times.*faulty_envs\.py.*RuntimeError") as error_info:
        train_tiny_run("algo.workers=1", algo="a3c")
    assert (RUN.read_result()["status"], RUN.read_result()["error"]) == (
        "failed",
        str(error_info.value).splitlines()[-1],
    )
    assert get_worker_pids() == []
    assert_run_complete(train_tiny_run("algo.workers=1", algo="a3c"), 400)


def test_failures_outside_the_window_expire(monkeypatch):
    monkeypatch.setattr(pools, "FAILURE_WINDOW_SECONDS", 0)
    schedule_fault("kill", at_step=15, max_count=5)
    assert train_tiny_run("algo.workers=1", algo="a3c").read_result()["worker_restarts"] == 5


def test_a_worker_that_is_killed_during_shutdown_is_not_restarted():
    schedule_fault("SIGTERM", "kill")
    with pytest.raises(SignalExit):
        train_tiny_run(algo="a3c", steps=100_000)
    assert RUN.read_result()["worker_restarts"] == 0


@pytest.mark.parametrize("fault", ["nan_reward", "nan_observation"])
@pytest.mark.parametrize("algo", OVERRIDES_BY_ALGO)
def test_a_loss_that_is_not_finite_never_reaches_the_weights(algo, fault):
    schedule_fault(fault, at_step=12)
    result = train_tiny_run("model=lstm", algo=algo).read_result()
    assert result["skipped_updates"] > 0
    assert result["updates"] > 0
    moments = checkpoints.load_last_checkpoint(RUN)["training"]["optimizer"]["moments"]
    assert all(tensor.isfinite().all() for moment in moments.values() for tensor in moment.values())
    assert_run_complete(RUN, 400)


def test_a_loss_that_stays_not_finite_fails_the_run():
    schedule_fault("nan_reward", at_step=1, max_count=200)
    with pytest.raises(UserError, match="not finite in 21 consecutive updates"):
        train_tiny_run("algo.envs_per_worker=1 algo.rollout_steps=5")
    assert RUN.read_result()["updates"] == 0


def test_workers_start_after_threaded_arithmetic_in_the_parent():
    for total_steps in (80, 160):
        torch.set_num_threads(2)
        torch.ones(512, 512) @ torch.ones(512, 512)
        assert_run_complete(train_tiny_run(algo="a3c", steps=total_steps), total_steps)


class ThreadCounter(RolloutWorker):
    def __call__(self, task):
        return torch.get_num_threads()


def test_a_worker_uses_one_thread(monkeypatch):
    thread_counts = []
    monkeypatch.setattr(
        "attnrl.algorithms.common.module.AlgorithmModule.create_worker_factory",
        lambda _, context: partial(ThreadCounter, context),
    )

    def query_worker(worker_factory, count, timeout):
        pool = ProcessPool(worker_factory, count, timeout)
        wait_until(lambda: pool.collect_results(0.1) or pool.is_ready)
        pool.submit_task(None)
        thread_counts.extend(wait_until(lambda: pool.collect_results(0.1)))
        pool.close()
        raise InterruptedError

    monkeypatch.setattr("attnrl.algorithms.common.module.ProcessPool", query_worker)
    with pytest.raises(InterruptedError):
        train_tiny_run("trainer.cores=8", algo="a3c")
    assert thread_counts == [1]


def test_the_core_count_is_limited_by_affinity_and_slurm(monkeypatch):
    allowed_cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed_cpus)])
    try:
        assert hardware.get_cpu_count() == 1
    finally:
        os.sched_setaffinity(0, allowed_cpus)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert hardware.get_cpu_count() == 1


def test_insufficient_shared_memory_is_rejected_before_the_start(monkeypatch):
    monkeypatch.setattr(hardware, "get_free_shared_memory", lambda: 1000)
    assert "--shm-size" in call_cli(*get_train_arguments(OVERRIDES_BY_ALGO["a3c"]))
    assert list(Path().iterdir()) == []


def test_sigkill_terminates_all_processes_including_a_suspended_worker():
    arguments = get_train_arguments(
        OVERRIDES_BY_ALGO["dqn"], "algo.workers=2 logger=wandb total_steps=100m hydra.run.dir=run"
    )
    with launch_cli(arguments) as process:
        wait_until(lambda: faults.read_last_logged_step(RUN))
        psutil.Process(faults.get_worker_pids(process.pid)[0]).suspend()
        assert RUN.get_state(RUN.read_result()) == "running"
        assert terminate_and_wait(process, process.kill) == -signal.SIGKILL
    assert RUN.get_state(RUN.read_result()) == "interrupted"


def test_free_memory_is_a_cgroups_limit_less_its_usage(tmp_path, monkeypatch):
    (group := tmp_path / "job").mkdir()
    contents = {"max": "3000", "current": "2000", "stat": "anon 1500\nactive_file 200\ninactive_file 300"}
    for name, content in contents.items():
        (group / f"memory.{name}").write_text(content)
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    monkeypatch.setattr(hardware, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(hardware, "_PROCESS_CGROUPS", tmp_path / "cgroup")
    assert hardware.get_free_memory() == 1500


def test_free_memory_is_within_the_address_space_limit():
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 200_000_000, limits[1]))
    try:
        free_bytes = hardware.get_free_memory()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert free_bytes == pytest.approx(200_000_000, rel=0.1)
