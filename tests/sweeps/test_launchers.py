"""Sweeps under Hydra's launchers, and searches by its Optuna sweeper."""

import os
import signal
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import pytest
import yaml
from faulty_envs import schedule_fault
from lifecycle import (
    SEQUENTIAL_OVERRIDE,
    assert_run_complete,
    call_cli,
    faults,
    find_local_runs,
    get_train_arguments,
    launch_cli,
    terminate_and_wait,
    wait_until,
)
from support import build_config, get_subprocess_env, run_cli

from attnrl.runtime import hardware
from attnrl.storage import checkpoints
from attnrl.storage.run_directory import RunDirectory
from attnrl.sweeps import parallel
from attnrl.sweeps.monitor import SweepMonitor
from attnrl.training.plan import get_stop_conditions
from attnrl.training.validation import validate_config

pytestmark = pytest.mark.usefixtures("working_directory")

requires_two_cores = pytest.mark.skipif(
    hardware.get_cpu_count() < 2, reason="with one core, joblib runs jobs sequentially"
)


@pytest.mark.parametrize(
    ("n_jobs", "core_count", "cores_per_job", "max_job_count", "expected"),
    [
        (-1, 8, 1, 20, 8),
        (-1, 8, 2, 20, 4),
        (-1, 3, 2, 20, 2),
        (-1, 2, 2, 20, 1),
        (-1, 8, 12, 20, 1),
        (-1, 64, 2, 3, 3),
        (-1, 8, 2, 0, 1),
        (-2, 8, 2, 20, 7),
        (3, 8, 2, 20, 3),
        (64, 8, 2, 20, 8),
    ],
)
def test_idle_cores_run_jobs_concurrently(n_jobs, core_count, cores_per_job, max_job_count, expected):
    assert parallel.get_concurrent_job_count(n_jobs, core_count, cores_per_job, max_job_count) == expected


def test_no_more_jobs_run_at_once_than_fit_in_memory(monkeypatch):
    memory_usage = validate_config(build_config("algo=dqn algo.replay_size=1000000"), on_this_host=False)  # about 9 GB
    monkeypatch.setattr(hardware, "get_free_shared_memory", lambda: 1e12)
    monkeypatch.setattr(hardware, "get_free_memory", lambda: 30e9)
    assert memory_usage.get_max_run_count() == 3
    monkeypatch.setattr(hardware, "get_free_shared_memory", lambda: 16e9)
    assert memory_usage.get_max_run_count() == 2


def test_the_sweep_monitor_sums_the_progress_of_all_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr("attnrl.sweeps.monitor.monotonic", count(step=10).__next__)
    finished, running, extended, waiting = runs = [RunDirectory(tmp_path / name) for name in "abcd"]
    extended.write_result({"status": "finished", "total_steps": 500, "env_steps": 500, "eval": {"mean": 0}})
    monitor = SweepMonitor(dict.fromkeys(runs, build_config("env=gym total_steps=1000")))
    finished.write_result({"status": "finished", "total_steps": 1000, "env_steps": 1040, "eval": {"mean": 0}})
    running.write_result({"status": "running", "total_steps": 1000, "env_steps": 250})
    with running.acquire_lock():
        assert monitor.format_progress() == (
            "sweep: 1 of 4 jobs finished, 1 running, 1,750/4,000 steps, 125 steps/s, about 0:00:18 left"
        )
    assert not waiting.path.exists()


def test_the_sweep_monitor_counts_an_early_stop_only_under_the_same_conditions(tmp_path):
    cfg = build_config("env=gym total_steps=1000 trainer.max_time=00:00:00:01")
    run = RunDirectory(tmp_path)
    result = {"status": "finished", "total_steps": 1000, "env_steps": 200, "eval": {"mean": 0}}
    run.write_result(result | {"stopped_early": get_stop_conditions(cfg)})
    assert SweepMonitor({run: cfg}).format_progress() == "sweep: 1 of 1 jobs finished, 0 running, 200/200 steps"
    monitor = SweepMonitor({run: build_config("env=gym total_steps=1000")})
    assert monitor.format_progress() == "sweep: 0 of 1 jobs finished, 0 running, 200/1,000 steps"


@pytest.mark.integration
def test_the_submitit_launcher_runs_a_job(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", get_subprocess_env()["PYTHONPATH"])
    arguments = [argument for argument in get_train_arguments() if argument != SEQUENTIAL_OVERRIDE]
    assert call_cli(*arguments, "-m", "hydra/launcher=submitit_local") == 0
    (run,) = find_local_runs()
    assert_run_complete(run, 400)


@pytest.mark.integration
@requires_two_cores
def test_a_parallel_sweep_stops_together_and_resumes():
    sweep = "-m hydra.launcher.n_jobs=2", "+env.options.fault_directory=a,b,c"
    logged_steps = {}

    def are_both_jobs_training():
        return sum(faults.read_last_logged_step(run) > logged_steps.get(run, 0) for run in find_local_runs()) == 2

    for send_signal, signal_number in [
        (os.killpg, signal.SIGINT),
        (os.kill, signal.SIGTERM),
        (os.kill, signal.SIGKILL),
    ]:
        with launch_cli(get_train_arguments(*sweep, "total_steps=100m")) as process:
            wait_until(are_both_jobs_training)
            exit_code = terminate_and_wait(process, lambda: send_signal(process.pid, signal_number))  # noqa: B023
        logged_steps = {run: faults.read_last_logged_step(run) for run in find_local_runs()}
        assert [run.get_state(run.read_result()) for run in find_local_runs()] == ["interrupted"] * 2
        if signal_number != signal.SIGKILL:
            assert exit_code == 128 + signal_number
            assert logged_steps == {
                run: checkpoints.load_last_checkpoint(run)["env_steps"] for run in find_local_runs()
            }
            assert "Traceback" not in Path("output.txt").read_text()

    total_steps = max(run.read_result()["env_steps"] for run in find_local_runs()) + 40
    schedule_fault("raise", fault_directory="c")
    with launch_cli(get_train_arguments(*sweep, f"total_steps={total_steps}")) as process:
        assert process.wait(240) == 1
    *resumed, failed = find_local_runs()
    for run in resumed:
        assert_run_complete(run, total_steps)
        assert run.read_config()["trainer"]["cores"] == hardware.get_cpu_count() // 2
    assert failed.read_result()["status"] == "failed"


@pytest.mark.integration
@pytest.mark.skipif(bool(find_spec("optuna")), reason="attnrl[optuna] is installed")
def test_a_search_without_optuna_names_the_extra(tmp_path):
    process = run_cli("train", "-m", "hydra/sweeper=optuna", cwd=tmp_path, check=False)
    assert process.returncode == 1 and "pip install -e '.[optuna]'" in process.stderr


@pytest.mark.integration
@pytest.mark.skipif(not find_spec("optuna"), reason="needs attnrl[optuna]")
def test_optuna_maximizes_the_score_and_continues_after_a_failed_trial():
    schedule_fault("raise")
    search = "-m hydra/sweeper=optuna hydra.sweeper.n_trials=4 optimizer.lr=tag(log,interval(1e-4,1e-2))"
    assert call_cli(*get_train_arguments(search, "eval.episodes=50")) == 1
    scores = {
        run.read_config()["optimizer"]["lr"]: run.read_result().get("eval", {}).get("mean") for run in find_local_runs()
    }
    finished = [score for score in scores.values() if score is not None]
    assert (len(scores), len(finished)) == (4, 3)
    best = yaml.safe_load(Path("multirun/default/optimization_results.yaml").read_text())
    assert best["best_value"] == scores[best["best_params"]["optimizer.lr"]] == max(finished)


@pytest.mark.integration
def test_an_experiment_can_choose_another_launcher():
    Path("experiment").mkdir()
    Path("experiment/custom.yaml").write_text(
        "# @package _global_\ndefaults: [override /hydra/launcher: submitit_slurm]"
    )
    launchers = [
        run_cli(
            "train", *overrides.split(), "--config-dir", ".", "--cfg", "hydra", "-p", "hydra.launcher", cwd="."
        ).stdout
        for overrides in ("", "experiment=custom")
    ]
    assert "JoblibLauncher" in launchers[0] and "SlurmLauncher" in launchers[1]
