"""submitit on a real cluster: `tests/with_slurm.sh pytest -m slurm`."""

import subprocess
from pathlib import Path

import pytest
from lifecycle import assert_run_complete, faults, find_local_runs, get_train_arguments, launch_cli, wait_until

pytestmark = [pytest.mark.slurm, pytest.mark.integration, pytest.mark.usefixtures("working_directory")]


def run_slurm_command(line):
    return subprocess.run(line.split(), check=True, capture_output=True, text=True).stdout.split()


def test_a_job_resumes_after_its_time_limit_and_a_preemption():
    total_steps = 60_000
    overrides = f"-m hydra/launcher=submitit_slurm hydra.launcher.cpus_per_task=1 algo=a3c total_steps={total_steps}"
    with launch_cli(get_train_arguments(overrides, "logger.every_steps=400")) as process:
        (run,) = wait_until(find_local_runs)
        (job,) = run_slurm_command("squeue --noheader --name attnrl --format %i")
        interruption_steps = [0]
        # USR2 precedes a time limit, and the job then requeues itself. In the second case SLURM requeues it.
        for interruption in (f"scancel --signal USR2 {job}", f"scontrol requeue {job}"):
            wait_until(lambda: faults.read_last_logged_step(run) > interruption_steps[-1])
            run_slurm_command(interruption)
            wait_until(lambda: run.read_result()["status"] == "interrupted")
            interruption_steps.append(run.read_result()["env_steps"])
        assert process.wait(600) == 0
    assert_run_complete(run, total_steps)
    assert run.read_config()["trainer"]["cores"] == 1
    logs = "".join(file.read_text() for file in Path("multirun").rglob("*_log.*"))
    assert all(f"resuming at step {step:,}" in logs for step in interruption_steps[1:])
    assert "Traceback" not in logs
    assert "finished" in Path("output.txt").read_text()
