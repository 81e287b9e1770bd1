"""Repeating a command skips, resumes, retries or extends its run, or raises a validation error."""

import json
import shutil
import signal
from pathlib import Path

import pytest
import support
import torch
from faulty_envs import schedule_fault
from lifecycle import (
    CHECKPOINT_EVERY_ROLLOUT,
    OVERRIDES_BY_ALGO,
    RUN,
    TINY_OVERRIDES,
    assert_run_complete,
    call_cli,
    faults,
    get_train_arguments,
    read_logged_steps,
    train_tiny_run,
)

from attnrl.envs.probe import probe_env
from attnrl.errors import UserError
from attnrl.runtime.signals import SignalExit
from attnrl.storage import checkpoints
from attnrl.storage.run_directory import RunDirectory, RunLockedError

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("working_directory")]


def read_run_files():
    return {path: path.read_bytes() for path in RUN.path.rglob("[!.]*") if path.is_file()}


def restore_module(*overrides, algo):
    cfg = support.plan_run(
        RUN, *support.BASE_OVERRIDES, TINY_OVERRIDES, OVERRIDES_BY_ALGO[algo], "total_steps=4000", *overrides
    ).cfg
    module = cfg.algo.create_module(cfg, probe_env(cfg.env).spec)
    module.on_load_checkpoint(checkpoints.load_last_checkpoint(RUN))
    module.load_extra_files(RUN)
    return module


@pytest.mark.parametrize("algo", OVERRIDES_BY_ALGO)
def test_a_run_is_stopped_resumed_and_extended(algo):
    schedule_fault("SIGTERM")
    with pytest.raises(SignalExit):
        train_tiny_run(algo=algo, steps=800)
    stopped_result = RUN.read_result()
    rows = RUN.metrics_file.read_text()
    assert stopped_result["status"] == "interrupted"
    assert 0 < stopped_result["env_steps"] == checkpoints.load_last_checkpoint(RUN)["env_steps"] < 800

    train_tiny_run(algo=algo, steps=800)
    assert_run_complete(RUN, 800)
    result_at_800 = RUN.read_result()
    train_tiny_run(algo=algo, steps=1000)
    assert_run_complete(RUN, 1000)
    assert RUN.metrics_file.read_text().startswith(rows)
    assert RUN.read_result()["id"] == stopped_result["id"]
    archived_evaluation = json.loads((RUN.evaluation_directory / "final-1.json").read_text())
    assert archived_evaluation["scores"] == result_at_800["eval"]["scores"]
    # Updates per rollout: one by default, four minibatches in PPO and PQN, and two in DQN after `learning_starts`.
    assert RUN.read_result()["updates"] in {"ppo": [100], "pqn": [100], "dqn": range(44, 51)}.get(algo, [25])


@pytest.mark.parametrize("algo", OVERRIDES_BY_ALGO)
def test_weights_optimizer_state_and_counters_are_restored(algo):
    overrides = "model.centre_inputs=true", "model=lstm"
    train_tiny_run(*overrides, algo=algo, steps=240)
    module = restore_module(*overrides, algo=algo)
    actual = {"network": module.network.state_dict()}
    module.on_save_checkpoint(actual)
    expected = checkpoints.load_last_checkpoint(RUN)
    for name in ("network", "training"):
        torch.testing.assert_close(actual[name], expected[name], rtol=0, atol=0)
    moments = actual["training"]["optimizer"]["moments"]
    assert all(any(map(torch.any, moments[name].values())) for name in ("exp_avg", "exp_avg_sq"))
    if algo == "dqn":
        assert len(module.replay) == 240
        assert module.replay["rewards"].any()


@pytest.mark.parametrize("algo", ["a2c", "ppo", "dqn"])
def test_a_failed_run_is_retried_from_its_checkpoint_and_later_rows_are_dropped(algo):
    overrides = "algo.workers=0" if algo == "dqn" else "", "checkpoint.keep_every_steps=40"
    train_tiny_run(*overrides, algo=algo, steps=160)
    schedule_fault("raise", at_step=45)
    with pytest.raises(RuntimeError):
        train_tiny_run(*overrides, algo=algo)
    assert RUN.read_result()["status"] == "failed"
    assert RUN.read_result()["error"] == "RuntimeError: injected fault"
    assert read_logged_steps()[-1] > checkpoints.load_last_checkpoint(RUN)["env_steps"] == 160
    train_tiny_run(*overrides, algo=algo)
    assert_run_complete(RUN, 400)
    assert read_logged_steps() == [80, 160, 240, 320, 400]


def test_a_run_that_failed_before_any_checkpoint_restarts_at_step_zero():
    schedule_fault("raise")
    with pytest.raises(RuntimeError):
        train_tiny_run("checkpoint.keep_every_steps=40")
    assert read_logged_steps() == [80]
    assert_run_complete(train_tiny_run(), 400)


def test_a_stop_in_the_final_evaluation_repeats_no_training():
    schedule_fault("SIGINT", at_step=1, function_name="evaluate_network")
    with pytest.raises(SignalExit):
        train_tiny_run()
    stopped_result = RUN.read_result()
    checkpoint_bytes = RUN.last_checkpoint.read_bytes()
    assert (stopped_result["status"], "eval" in stopped_result) == ("interrupted", False)
    assert_run_complete(train_tiny_run(), 400)
    assert RUN.last_checkpoint.read_bytes() == checkpoint_bytes


def test_a_resume_is_reproducible_and_collects_new_episodes():
    train_tiny_run(steps=200)
    copy_path = shutil.copytree(RUN.path, "copy")
    train_tiny_run()
    copied_run = support.train_run(copy_path, TINY_OVERRIDES, "algo=a2c total_steps=400")
    weights = [checkpoints.load_last_checkpoint(run)["network"] for run in (RUN, copied_run)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    scores = faults.read_column(RUN.episodes_file, "score")
    assert scores[:40] != scores[40:]


def test_three_resumes_leave_every_schedule_unchanged():
    overrides = "algo.workers=0 algo.epsilon_steps=1000 optimizer.decay_steps=1000"
    uninterrupted = support.train_run(
        "uninterrupted", TINY_OVERRIDES, OVERRIDES_BY_ALGO["dqn"], overrides, "total_steps=640"
    )
    for total_steps in (160, 320, 480, 640):
        train_tiny_run(overrides, algo="dqn", steps=total_steps)
    for name in ("epsilon", "lr"):
        schedule = faults.read_column(RUN.metrics_file, name)
        assert schedule == faults.read_column(uninterrupted.metrics_file, name)
        assert schedule[-1] < schedule[0]


@pytest.mark.parametrize("corruption", ["missing", "truncated", "flipped"])
def test_dqn_refills_an_unreadable_replay_buffer_and_drops_the_updates_due_meanwhile(corruption, caplog):
    overrides = "algo.workers=0 algo.learning_starts=160"
    updates = train_tiny_run(overrides, algo="dqn", steps=240).read_result()["updates"]
    replay_path = RUN.checkpoint_directory / "replay.zst"
    data = replay_path.read_bytes()
    replay_path.unlink()
    if corruption != "missing":
        replay_path.write_bytes(
            data[: len(data) // 2] if corruption == "truncated" else data[:-1] + bytes([data[-1] ^ 1])
        )
    assert train_tiny_run(overrides, algo="dqn", steps=480).read_result()["updates"] == 2 * updates > 0
    assert ("replay.zst is corrupt" in caplog.text) == (corruption != "missing")


def test_dqn_keeps_its_replay_and_priorities_after_a_crash():
    overrides = "algo.workers=0 algo.prioritised=true algo.learning_starts=160", CHECKPOINT_EVERY_ROLLOUT
    expected = support.train_run(
        "uninterrupted", TINY_OVERRIDES, OVERRIDES_BY_ALGO["dqn"], *overrides, "total_steps=400"
    ).read_result()["updates"]
    schedule_fault("raise", at_step=65)
    with pytest.raises(RuntimeError):
        train_tiny_run(*overrides, algo="dqn")
    replay = restore_module(*overrides, algo="dqn").replay
    assert len(replay) == 240 and replay.priorities.any()
    assert train_tiny_run(*overrides, algo="dqn").read_result()["updates"] == expected
    assert [path.name for path in RUN.checkpoint_directory.glob("replay*")] == ["replay.zst"]


def test_a_finished_run_is_skipped_and_unchanged(capsys):
    assert call_cli(*get_train_arguments("hydra.run.dir=run")) == 0
    original_files = read_run_files()
    schedule_fault("raise", at_step=1, should_fire=False)
    for total_steps in (400, 200):
        assert call_cli(*get_train_arguments(f"hydra.run.dir=run total_steps={total_steps}")) == 0
        assert "already finished at 400 steps" in capsys.readouterr().out
    assert read_run_files() == original_files


def test_a_different_experiment_is_rejected_with_the_differing_keys():
    train_tiny_run(steps=80)
    original_files = read_run_files()
    message = call_cli(*get_train_arguments("hydra.run.dir=run seed=2 algo.gamma=0.5"))
    assert "seed (stored 1, requested 2)" in message
    assert "algo.gamma (stored 0.99, requested 0.5)" in message
    assert read_run_files() == original_files


def test_the_hardware_may_differ_and_the_worker_count_is_kept():
    support.train_run(RUN.path, TINY_OVERRIDES, "algo=a3c algo.workers=1 trainer.cores=1 total_steps=80")
    support.train_run(
        RUN.path,
        TINY_OVERRIDES,
        "algo=a3c trainer.cores=3 total_steps=160 logger.every_steps=40",
        CHECKPOINT_EVERY_ROLLOUT,
    )
    assert_run_complete(RUN, 160)
    assert RUN.read_config()["algo"]["workers"] == 1


def test_an_atari_run_keeps_adam_where_a_new_run_gets_muon():
    overrides = "algo=a2c attention=ff algo.envs_per_worker=1 algo.rollout_steps=2 eval.max_steps=1"
    run = support.train_run("run", overrides, "optimizer=adam total_steps=2")
    assert support.plan_run(run, overrides, "total_steps=4").cfg.optimizer.name == "adam"
    assert support.plan_run(RunDirectory(Path("new")), overrides).cfg.optimizer.name == "muon"


def test_a_resumed_run_keeps_the_stored_value_of_each_key_that_the_command_omits(caplog):
    train_tiny_run(
        "optimizer.lr=0.005 model=lstm model.hidden_size=7 +env.options.fault_directory=other seed=3", steps=80
    )
    stored = RUN.read_config()
    assert call_cli(*get_train_arguments("hydra.run.dir=run")) == 0
    assert RUN.read_config() == stored | {"total_steps": 400}
    assert "optimizer.lr=0.005" in caplog.text


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ("optimizer.lr=1.5e-3", "optimizer.lr"),  # the default value
        ("optimizer.betas.0=0.9", "optimizer.betas"),
        ("optimizer=rmsprop", "optimizer.name"),
        ("algo=dqn", "algo.name"),
        ("model=mlp", "model.name"),
        ("experiment=pong algo=a2c", "optimizer.lr"),
    ],
)
def test_a_value_that_the_command_sets_is_not_replaced_by_the_stored_one(overrides, key):
    train_tiny_run("optimizer.lr=0.005 optimizer.betas=[0.1,0.9] model=lstm", steps=80)
    with pytest.raises(UserError, match=f"different experiment.*{key} "):
        support.plan_run(RUN, TINY_OVERRIDES, "algo=a2c", overrides)


def test_a_value_in_the_users_file_counts_as_set_by_the_command():
    path = Path("optimizer", "custom.yaml")
    path.parent.mkdir()
    path.write_text("name: adam\nlr: 0.005")
    arguments = get_train_arguments("hydra.run.dir=run optimizer=custom --config-dir .")
    assert call_cli(*arguments) == 0
    path.write_text("name: adam\nlr: 0.0015")  # the default value
    assert "optimizer.lr (stored 0.005, requested 0.0015)" in call_cli(*arguments)


def test_total_steps_below_the_completed_steps_is_rejected():
    schedule_fault("SIGTERM")
    with pytest.raises(SignalExit):
        train_tiny_run()
    with pytest.raises(UserError, match="total_steps=40 is below the 120 steps"):
        train_tiny_run(steps=40)


def test_a_finished_run_without_checkpoints_is_not_restarted():
    shutil.rmtree(train_tiny_run(steps=80).checkpoint_directory)
    with pytest.raises(UserError, match="no checkpoint to continue from"):
        train_tiny_run()


def test_files_in_a_directory_that_is_not_a_run_are_not_overwritten():
    RUN.path.mkdir()
    RUN.metrics_file.write_text("unrelated")
    with pytest.raises(UserError, match="not a complete run"):
        train_tiny_run()
    assert read_run_files() == {RUN.metrics_file: b"unrelated"}


def test_a_run_has_one_writer():
    train_tiny_run(steps=80)
    original_files = read_run_files()
    with RunDirectory(RUN.path).acquire_lock():
        with pytest.raises(RunLockedError):
            train_tiny_run()
        assert "Another process is writing" in call_cli(*get_train_arguments("hydra.run.dir=run"))
    assert read_run_files() == original_files
    assert_run_complete(train_tiny_run(), 400)


def test_a_second_sigint_exits_immediately():
    original_handler = signal.getsignal(signal.SIGINT)  # ignored, if the tests run in the background
    schedule_fault("SIGINT", "SIGINT", "hang")
    with pytest.raises(SignalExit) as exit_info:
        train_tiny_run()
    assert exit_info.value.code == 128 + signal.SIGINT
    assert RUN.read_result()["status"] == "interrupted"
    assert signal.getsignal(signal.SIGINT) == original_handler
    assert_run_complete(train_tiny_run(), 400)
