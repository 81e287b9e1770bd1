"""Sweeps in one process, their final table, and `attnrl status`."""

import gc
import os
import signal
from itertools import count
from pathlib import Path

import psutil
import pytest
from faulty_envs import schedule_fault
from lifecycle import (
    OVERRIDES_BY_ALGO,
    RUN,
    assert_run_complete,
    call_cli,
    find_local_runs,
    get_train_arguments,
    train_tiny_run,
)

from attnrl.errors import UserError

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("working_directory")]

SWEEP_ARGUMENTS = "-m +env.options.fault_directory=a,b,c"


def read_table_rows(capsys):
    """Return the rows of the last table printed, without their names."""
    lines = capsys.readouterr().out.rpartition("steps/s  ")[2].splitlines()[1:]
    return [line.split(maxsplit=1)[1] for line in lines]


def read_states(capsys):
    return [row.split()[0] for row in read_table_rows(capsys)]


def test_a_failed_job_does_not_stop_the_sweep_and_only_it_and_new_jobs_run_again(capsys):
    schedule_fault("raise", fault_directory="b")
    assert call_cli(*get_train_arguments(SWEEP_ARGUMENTS)) == 1
    rows = read_table_rows(capsys)
    assert [row.split()[0] for row in rows] == ["finished", "failed", "finished"]
    assert rows[1].endswith(find_local_runs()[1].read_result()["error"])
    assert "RuntimeError: " in rows[1]
    finished = {run: run.read_result() for run in find_local_runs() if run.read_result()["status"] == "finished"}

    assert call_cli(*get_train_arguments(SWEEP_ARGUMENTS + ",d")) == 0
    assert read_states(capsys) == ["finished"] * 4
    assert [run.read_result() for run in finished] == list(finished.values())
    for run in find_local_runs():
        assert_run_complete(run, 400)


def test_each_job_prints_the_remaining_steps_and_time_of_the_sweep(capsys, monkeypatch):
    assert call_cli(*get_train_arguments("-m +env.options.fault_directory=c")) == 0
    assert call_cli(*get_train_arguments("-m +env.options.fault_directory=e total_steps=80")) == 0
    assert "The sweep has" not in capsys.readouterr().out
    monkeypatch.setattr("attnrl.sweeps.progress_tracker.monotonic", count(step=60).__next__)
    schedule_fault("raise", fault_directory="a")
    assert call_cli(*get_train_arguments(SWEEP_ARGUMENTS + ",d,e")) == 1
    assert [line.partition(": ")[2] for line in capsys.readouterr().out.splitlines() if ": job " in line] == [
        "job 1 of 5. The sweep has 1,520 steps left",
        "job 2 of 5. The sweep has 1,120 steps left",
        "job 4 of 5. The sweep has 720 steps left, about 0:01:48",
        "job 5 of 5. The sweep has 320 steps left, about 0:00:48",
    ]


def test_the_last_steps_of_a_resumed_job_give_no_time_estimate(capsys):
    assert call_cli(*get_train_arguments("-m +env.options.fault_directory=a total_steps=320")) == 0
    capsys.readouterr()
    assert call_cli(*get_train_arguments("-m +env.options.fault_directory=a,b")) == 0
    assert ": job 2 of 2. The sweep has 400 steps left\n" in capsys.readouterr().out


def test_a_job_that_cannot_start_is_listed_with_the_reason(capsys, monkeypatch):
    def reject_config(cfg, is_new_run):
        raise UserError("No memory is left.")

    with monkeypatch.context() as patch:
        patch.setattr("attnrl.sweeps.job.validate_config", reject_config)
        assert call_cli(*get_train_arguments("-m")) == 1
    assert read_table_rows(capsys)[0].split() == ["failed", "No", "memory", "is", "left."]
    assert call_cli(*get_train_arguments("-m")) == 0


def test_a_stop_ends_the_sweep_and_a_raised_total_steps_shows_as_waiting(capsys):
    assert call_cli(*get_train_arguments(SWEEP_ARGUMENTS, "total_steps=80")) == 0
    schedule_fault("SIGTERM", fault_directory="b")
    assert call_cli(*get_train_arguments(SWEEP_ARGUMENTS)) == 128 + signal.SIGTERM
    assert read_states(capsys) == ["finished", "interrupted", "waiting"]


def test_a_signal_between_two_jobs_is_not_lost(capsys, monkeypatch):
    monkeypatch.setattr("attnrl.sweeps.job.gc.collect", lambda: os.kill(os.getpid(), signal.SIGINT))
    assert call_cli(*get_train_arguments(SWEEP_ARGUMENTS)) == 128 + signal.SIGINT
    assert read_states(capsys) == ["finished", "waiting", "waiting"]


def test_jobs_with_the_same_run_directory_are_rejected():
    assert "Two jobs have the same run directory" in call_cli(*get_train_arguments("-m total_steps=80,160"))
    assert list(Path().iterdir()) == []


def test_jobs_leave_no_files_processes_or_shared_memory_open():
    def count_resources():
        gc.collect()
        process = psutil.Process()
        shared = [region.path for region in process.memory_maps() if region.path.startswith("/dev/shm")]
        return process.num_fds(), len(process.children(recursive=True)), len(shared)

    assert call_cli(*get_train_arguments("-m", OVERRIDES_BY_ALGO["dqn"], "total_steps=80")) == 0
    initial_counts = count_resources()
    assert call_cli(*get_train_arguments("-m", OVERRIDES_BY_ALGO["dqn"], "total_steps=80 seed=2,3")) == 0
    assert all(actual <= limit for actual, limit in zip(count_resources(), initial_counts, strict=True))


def test_status_shows_state_progress_and_score(capsys):
    schedule_fault("SIGTERM")
    with pytest.raises(SystemExit):
        train_tiny_run()
    with RUN.metrics_file.open("a") as file:
        file.write("160,1,1,0,0,-")  # as a full disk leaves it
    assert call_cli("status", ".") == 0
    state, steps, percentage, _, _, note = read_table_rows(capsys)[0].split()
    assert (state, steps, percentage, note) == ("interrupted", "120", "(30%)", "(training)")

    mean = train_tiny_run().read_result()["eval"]["mean"]
    assert call_cli("status", "run") == 0
    state, steps, percentage, _, score = read_table_rows(capsys)[0].split()
    assert (state, steps, percentage, float(score)) == ("finished", "400", "(100%)", mean)

    (RUN.path / "result.json").write_text("{")
    assert call_cli("status", ".") == 0
    assert read_states(capsys) == ["unreadable"]


def test_status_without_runs_reports_an_error():
    assert call_cli("status", ".") == "attnrl: There are no runs in .."
    assert call_cli("status", "nowhere") == "attnrl: nowhere is not a directory."


def test_a_job_that_stopped_early_reports_it_and_counts_as_finished(capsys):
    arguments = get_train_arguments("-m total_steps=100m trainer.max_time=00:00:00:01")
    assert call_cli(*arguments) == 0
    (run,) = find_local_runs()
    outcome = f"stopped early at {run.read_result()['env_steps']:,} of 100,000,000 steps"
    assert f": {outcome}, score" in capsys.readouterr().out
    assert call_cli(*arguments) == 0
    assert f": already {outcome}, score" in capsys.readouterr().out
