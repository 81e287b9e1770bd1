"""What a user's environment returns is validated, its randomness is seeded, and its hangs time out."""

import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import support
import torch
from faulty_envs import schedule_fault
from lifecycle import RUN, call_cli, find_local_runs, get_train_arguments, train_tiny_run

from attnrl.config.schema import EnvConfig
from attnrl.envs import make_vector_env, watchdog
from attnrl.errors import UserError
from attnrl.storage import checkpoints

pytestmark = pytest.mark.usefixtures("working_directory")


def step_malformed_env(result):
    with make_vector_env(EnvConfig(id="toy_envs:Malformed-v0", options={"result": result}), [0]) as envs:
        return envs.step(np.zeros(1, int))


def test_arrays_of_one_element_are_scalars():
    step = step_malformed_env(
        "observation, np.array([2.5]), np.array([True]), np.False_, {'tallies': {'coins': np.ones(1)}}"
    )
    assert (step.reward[0], step.terminated[0], step.truncated[0]) == (2.5, True, False)
    assert step.episode_metrics["coins"][0] == 1


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("observation, np.ones(2), False, False, {}", r"the reward must be one number, and has shape \(2,\)"),
        ("observation, None, False, False, {}", "the reward must be one number, and is None"),
        ("observation, 1.0, 'no', False, {}", "terminated must be one number"),
        ("observation, 1.0, False, {}", r"step\(\) must return"),
        ("observation, 1.0, False, False, {'tallies': {'score': 100}}", '"score", which attnrl records'),
        ("observation, 1.0, False, False, {'tallies': {'env_steps': 1}}", '"env_steps", which attnrl records'),
        ("observation, 1.0, False, False, {'tallies': {'coins': 'two'}}", r'\["coins"\] must be one number'),
        ("observation, 1.0, False, False, {'tallies': [1]}", "must map names to numbers"),
    ],
)
def test_the_error_names_the_malformed_value(result, message):
    with pytest.raises(UserError, match=message):
        step_malformed_env(result)


def test_the_error_names_an_unsupported_observation_entry():
    with pytest.raises(UserError, match="instruction is a Space"):
        make_vector_env(EnvConfig(id="toy_envs:TextObservation-v0", observation_keys=["instruction"]), [0])


@pytest.mark.integration
@pytest.mark.parametrize(("fault", "cause"), [("nan_observation", "observation of"), ("nan_reward", "reward is nan")])
def test_an_evaluation_with_nan_has_no_score(fault, cause):
    schedule_fault(fault, at_step=2, function_name="evaluate_network")
    with pytest.raises(UserError, match=cause):
        train_tiny_run(steps=40)
    assert RUN.read_result()["status"] == "failed"


@pytest.mark.integration
def test_calibration_frames_with_nan_are_excluded():
    schedule_fault("nan_observation", at_step=2, function_name="sample_random_frames")
    result = train_tiny_run("model.centre_inputs=true", steps=40).read_result()
    assert (result["status"], result["skipped_updates"]) == ("finished", 0)


@pytest.mark.integration
def test_skipped_updates_show_in_the_summary(capsys):
    schedule_fault("nan_reward", at_step=12)
    assert call_cli(*get_train_arguments()) == 0
    assert "; 1 updates skipped" in capsys.readouterr().out


@pytest.mark.integration
def test_the_global_generators_are_seeded():
    overrides = "env=gym env.id=toy_envs:GlobalGenerators-v0 total_steps=480"
    first, repeated, other = (
        support.train_run(f"run{index}", overrides, f"algo=a2c seed={seed}") for index, seed in enumerate([1, 1, 2])
    )
    scores = [
        [*pd.read_csv(run.episodes_file).score, run.read_result()["eval"]["mean"]] for run in (first, repeated, other)
    ]
    assert scores[0] == scores[1] and set(scores[0]).isdisjoint(scores[2])
    assert pd.read_csv(support.train_run("workers", overrides, "algo.workers=2").episodes_file).score.is_unique


@pytest.mark.integration
@pytest.mark.parametrize("algo", ["algo=a2c", "algo=a2c model=lstm", "algo=ppo", "algo=dqn algo.learning_starts=80"])
def test_dropout_changes_the_trained_weights(algo):
    overrides = f"env=gym {algo} algo.workers=0 total_steps=320 model._target_=toy_networks.DropoutEncoder"
    runs = [support.train_run(f"run{p}", overrides, f"+model.options.probability={p}") for p in (0.0, 0.9)]
    without_dropout, with_dropout = (
        checkpoints.load_last_checkpoint(run)["network"]["head.actions.layer.weight"] for run in runs
    )
    assert not torch.equal(without_dropout, with_dropout)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("function_name", "at_step"), [("collect_rollouts", 30), ("evaluate_network", 1), ("sample_random_frames", 1)]
)
def test_a_hang_fails_its_job_and_the_sweep_continues(function_name, at_step):
    schedule_fault("hang", at_step=at_step, function_name=function_name, fault_directory="a")
    sweep = "-m +env.options.fault_directory=a,b model.centre_inputs=true trainer.worker_timeout_seconds=1"
    assert call_cli(*get_train_arguments(sweep)) == 1
    failed, finished = (run.read_result() for run in find_local_runs())
    assert "did not return within 1 s" in failed["error"] and finished["status"] == "finished"


@pytest.mark.integration
def test_a_hang_during_validation_fails_only_its_job():
    schedule_fault("hang", at_step=1, function_name="probe_env", max_count=2, fault_directory="a")
    assert call_cli(*get_train_arguments("-m +env.options.fault_directory=a,b trainer.worker_timeout_seconds=1")) == 1
    failed, finished = (run.read_result() for run in find_local_runs())
    assert "did not return within 1 s" in failed["error"] and finished["status"] == "finished"


@pytest.mark.integration
def test_sigterm_terminates_a_hung_run(monkeypatch):
    monkeypatch.setattr(watchdog, "_TIMEOUT_AFTER_STOP_SECONDS", 0.5)
    schedule_fault("SIGTERM", "hang")
    assert call_cli(*get_train_arguments()) == 128 + signal.SIGTERM


NATIVE_DEADLOCK_SCRIPT = """
import ctypes
from pathlib import Path
from attnrl.envs import watchdog

watchdog._GRACE_PERIOD_SECONDS = 0.5
mutex = ctypes.create_string_buffer(128)
lock_mutex = watchdog.apply_timeout(ctypes.CDLL(None).pthread_mutex_lock)
with watchdog.enforce_env_timeout(0.5, on_abort=lambda error: Path("error.txt").write_text(str(error))):
    lock_mutex(mutex)
    lock_mutex(mutex)
"""


@pytest.mark.integration
def test_a_deadlock_in_native_code_is_recorded_and_exits_the_process(tmp_path):
    process = subprocess.run(
        [sys.executable, "-c", NATIVE_DEADLOCK_SCRIPT], capture_output=True, text=True, timeout=120
    )
    message = (tmp_path / "error.txt").read_text()
    assert "did not return within 0.5 s" in message
    assert (process.returncode, process.stderr) == (1, f"attnrl: {message}\n")
