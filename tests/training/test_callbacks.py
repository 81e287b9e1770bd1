"""The `callbacks` group, `trainer.max_time` and `trainer.profiler`."""

import signal

import numpy as np
import pandas as pd
import pytest
import wandb
from lifecycle import RUN
from lightning import Callback
from lightning.pytorch.loggers import CSVLogger
from support import BASE_OVERRIDES, build_config, plan_run, train_run

from attnrl.errors import UserError
from attnrl.runtime.signals import SignalExit
from attnrl.storage.checkpoints import load_last_checkpoint
from attnrl.training.validation import validate_config

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("working_directory")]

TINY_OVERRIDES = (
    "env=recall algo.envs_per_worker=4 algo.rollout_steps=10 logger.every_steps=80 model.centre_inputs=false"
)
EARLY_STOPPING_OVERRIDES = (
    "callbacks=early_stopping callbacks.early_stopping.min_delta=9 callbacks.early_stopping.patience=3"
)


class EpochRecorder(Callback):
    def __init__(self):
        self.rows = []

    def on_train_epoch_end(self, trainer, module):
        self.rows.append({name: value.item() for name, value in trainer.callback_metrics.items()})
        module.log("epoch_count", len(self.rows))

    def state_dict(self):
        return {"rows": self.rows}

    def load_state_dict(self, state):
        self.rows = state["rows"]


class FailingCallback(Callback):
    def __init__(self, hook_name):
        setattr(self, hook_name, self.raise_error)

    def raise_error(self, trainer, module, *_):
        if module.env_steps >= 160:
            raise ZeroDivisionError


class InterruptAtEnd(Callback):
    def on_train_end(self, trainer, module):
        signal.raise_signal(signal.SIGTERM)


class BackwardHook(Callback):
    def on_after_backward(self, trainer, module):
        pass


class ClosingLogger(CSVLogger):
    """Rejects rows after `finalize`, and checks that each earlier row is on disk."""

    is_closed = False

    def log_metrics(self, metrics, step=None):
        assert not self.is_closed and not self.experiment.metrics
        super().log_metrics(metrics, step)

    def finalize(self, status):
        super().finalize(status)
        self.is_closed = True


class UnreachableLogger(CSVLogger):
    def save(self):
        raise ConnectionError

    def finalize(self, status):
        raise ConnectionError


class NumpyState(Callback):
    def state_dict(self):
        return {"array": np.zeros(2)}


def test_a_callback_receives_each_row_logs_its_own_metric_and_keeps_its_state():
    overrides = f"{TINY_OVERRIDES} algo=a2c +callbacks.recorder._target_={__name__}.EpochRecorder"
    for total_steps in (160, 320):
        train_run(RUN.path, overrides, f"total_steps={total_steps}")
    received_rows = pd.DataFrame(load_last_checkpoint(RUN)["callbacks"]["recorder"]["state"]["rows"])
    logged_rows = pd.read_csv(RUN.metrics_file)
    assert received_rows.env_steps.tolist() == [80, 160, 240, 320]
    assert received_rows[["score", "loss"]].values == pytest.approx(logged_rows[["score", "loss"]].values)
    assert logged_rows.epoch_count.tolist() == [1, 2, 3, 4]


def test_callbacks_change_neither_the_identity_nor_the_weights(tmp_path):
    plain = train_run(tmp_path / "plain", TINY_OVERRIDES, "algo=a2c total_steps=240")
    with_callback = f"+callbacks.recorder._target_={__name__}.EpochRecorder"
    train_run(RUN.path, TINY_OVERRIDES, "algo=a2c total_steps=240", with_callback)
    expected, actual = (load_last_checkpoint(run)["network"] for run in (plain, RUN))
    assert all(actual[name].equal(expected[name]) for name in expected)
    assert plan_run(plain, *BASE_OVERRIDES, TINY_OVERRIDES, "algo=a2c total_steps=240", with_callback).is_finished


@pytest.mark.parametrize("algorithm", ["a2c", "a3c"])
def test_early_stopping_finishes_the_run_and_a_command_without_it_continues(algorithm):
    overrides = f"{TINY_OVERRIDES} algo={algorithm} total_steps=1200"
    result = train_run(RUN.path, overrides, EARLY_STOPPING_OVERRIDES).read_result()
    assert result["status"] == "finished" and result["stopped_early"]
    assert result["env_steps"] == 320 if algorithm == "a2c" else 320 <= result["env_steps"] < 1200
    assert result["updates"] * 40 == result["env_steps"] == pd.read_csv(RUN.episodes_file).length.sum()
    assert plan_run(RUN, *BASE_OVERRIDES, overrides, EARLY_STOPPING_OVERRIDES).is_finished
    assert not plan_run(RUN, *BASE_OVERRIDES, overrides).is_finished
    result = train_run(RUN.path, overrides).read_result()
    assert result["env_steps"] == 1200 and "stopped_early" not in result


def test_early_stopping_counts_across_a_resume():
    train_run(RUN.path, TINY_OVERRIDES, "algo=a2c total_steps=160", EARLY_STOPPING_OVERRIDES)
    run = train_run(RUN.path, TINY_OVERRIDES, "algo=a2c total_steps=1200", EARLY_STOPPING_OVERRIDES)
    assert run.read_result()["env_steps"] == 320


def test_an_early_stop_survives_an_interrupted_evaluation():
    overrides = f"{TINY_OVERRIDES} algo=a2c total_steps=1200 {EARLY_STOPPING_OVERRIDES}"
    overrides += f" +callbacks.interrupt._target_={__name__}.InterruptAtEnd"
    with pytest.raises(SignalExit):
        train_run(RUN.path, overrides)
    result = train_run(RUN.path, overrides).read_result()
    assert (result["status"], result["env_steps"]) == ("finished", 320)


@pytest.mark.parametrize(
    "hook_name", ["on_train_batch_start", "on_train_batch_end", "on_train_epoch_end", "on_train_end"]
)
def test_a_failing_callback_loses_no_step(hook_name):
    callback = f"+callbacks.fail._target_={__name__}.FailingCallback +callbacks.fail.hook_name={hook_name}"
    with pytest.raises(ZeroDivisionError):
        train_run(RUN.path, TINY_OVERRIDES, "algo=a2c total_steps=240", callback)
    assert load_last_checkpoint(RUN)["env_steps"] == RUN.read_result()["env_steps"] >= 160
    train_run(RUN.path, TINY_OVERRIDES, "algo=a2c total_steps=240")
    assert pd.read_csv(RUN.metrics_file).env_steps.tolist() == [80, 160, 240]


def test_a_logger_saves_each_row_and_is_finalized_after_the_evaluation():
    train_run(RUN.path, TINY_OVERRIDES, f"algo=a2c total_steps=160 logger._target_={__name__}.ClosingLogger")
    rows = pd.read_csv(next(RUN.path.glob("*/version_0/metrics.csv")))
    assert rows.step.tolist() == [80, 160, 160] and rows.eval_mean.iloc[-1] == RUN.read_result()["eval"]["mean"]


def test_a_failing_logger_does_not_fail_the_run():
    run = train_run(RUN.path, TINY_OVERRIDES, f"algo=a2c total_steps=160 logger._target_={__name__}.UnreachableLogger")
    assert run.read_result()["status"] == "finished"


def test_lightnings_own_wandb_logger_gives_each_run_its_own_wandb_run(tmp_path, request):
    request.addfinalizer(wandb.teardown)  # or the subprocesses of later tests would share its service process
    for seed in (1, 2):
        overrides = f"algo=a2c total_steps=80 seed={seed} logger._target_=lightning.pytorch.loggers.WandbLogger"
        train_run(tmp_path / str(seed), TINY_OVERRIDES, overrides, "+logger.options.offline=true")
    assert [len(list(tmp_path.glob(f"{seed}/wandb/offline-run-*"))) for seed in (1, 2)] == [1, 1]


def test_early_stopping_waits_for_the_first_episode():
    overrides = f"{TINY_OVERRIDES} algo=a2c env.options.delay=49 total_steps=1200"
    run = train_run(RUN.path, overrides, EARLY_STOPPING_OVERRIDES)
    assert run.read_result()["env_steps"] == 800  # 4 × 4 episodes of 50 steps


def test_max_time_stops_training_and_counts_earlier_commands():
    overrides = f"{TINY_OVERRIDES} algo=a2c total_steps=100000000"
    first = train_run(RUN.path, overrides, "trainer.max_time={milliseconds:500}").read_result()
    assert first["status"] == "finished" and first["stopped_early"]["max_time"] == {"milliseconds": 500}
    second = train_run(RUN.path, overrides, "trainer.max_time={milliseconds:400}").read_result()
    assert second["env_steps"] == first["env_steps"] > 0
    third = train_run(RUN.path, overrides, f"trainer.max_time={{seconds:{first['train_seconds'] + 1}}}").read_result()
    assert third["env_steps"] > first["env_steps"]


@pytest.mark.parametrize("profiler", ["simple", "advanced"])
def test_the_profiler_writes_into_the_run_directory(profiler):
    train_run(RUN.path, TINY_OVERRIDES, f"algo=a2c total_steps=80 trainer.profiler={profiler}")
    assert "training_step" in (RUN.path / "profiles" / f"fit-{profiler}.txt").read_text()


def test_a_state_that_cannot_be_loaded_does_not_corrupt_the_checkpoint(caplog):
    train_run(RUN.path, TINY_OVERRIDES, f"algo=a2c total_steps=80 +callbacks.arrays._target_={__name__}.NumpyState")
    assert load_last_checkpoint(RUN)["env_steps"] == 80
    assert "callbacks.arrays is not saved" in caplog.text


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+callbacks.stop.monitor=score", "callbacks.stop has no _target_"),
        ("+callbacks.stop._target_=lightning.pytorch.callbacks.EarlyStopping", "callbacks.stop cannot be .*monitor"),
        ("+callbacks.save._target_=lightning.pytorch.callbacks.ModelCheckpoint", "checkpoint.keep_every_steps"),
        ("+callbacks.path._target_=pathlib.Path", "must be a subclass"),
        (f"+callbacks.hook._target_={__name__}.BackwardHook", "on_after_backward, which would never be called"),
        ("algo=ppo optimizer.schedule=cosine", "Set optimizer.decay_steps"),
        ("model.freeze_encoder=true", "has no parameters"),
        ("trainer.max_time=60", "must be DD:HH:MM:SS"),
        ("trainer.max_time=00:10", "must be DD:HH:MM:SS"),
    ],
)
def test_an_invalid_extension_is_rejected_before_training(overrides, message):
    with pytest.raises(UserError, match=message):
        validate_config(build_config("env=recall", overrides))
