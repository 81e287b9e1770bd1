"""W&B in offline mode, TensorBoard, and a Lightning logger chosen by `logger._target_`."""

import csv
import json
import os
import struct
import subprocess
import sys
from collections import defaultdict
from types import SimpleNamespace

import psutil
import pytest
from faulty_envs import schedule_fault
from lifecycle import (
    RUN,
    assert_run_complete,
    call_cli,
    find_local_runs,
    get_train_arguments,
    read_logged_steps,
    train_tiny_run,
)
from lightning import Callback
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

from attnrl.training.callbacks.metrics import MetricsCallback

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("wandb_server")]

WANDB_OVERRIDE = "logger=wandb"
LOGGING_CALLBACK = f"+callbacks.custom._target_={__name__}.LoggingCallback"

BLOCK_SIZE = 32768
HEADER_SIZE = 7
FINAL_CHUNK_TYPES = 1, 4  # FULL and LAST


class LoggingCallback(Callback):
    def on_train_end(self, trainer, module):
        is_wandb = isinstance(trainer.logger, WandbLogger)
        is_tensorboard = isinstance(trainer.logger, TensorBoardLogger)
        trainer.logger.log_metrics({"is_wandb": int(is_wandb), "is_tensorboard": int(is_tensorboard)}, step=400)


def read_records(path):
    """A .wandb file is a LevelDB log, whose records are split into chunks that do not cross a block boundary."""
    data = path.read_bytes()
    offset = HEADER_SIZE
    payload = b""
    while offset + HEADER_SIZE <= len(data):
        if (remaining_bytes := -offset % BLOCK_SIZE) < HEADER_SIZE:
            offset += remaining_bytes
        _, length, chunk_type = struct.unpack_from("<IHB", data, offset)
        offset += HEADER_SIZE + length
        payload += data[offset - length : offset]
        if chunk_type in FINAL_CHUNK_TYPES:
            yield Record.FromString(payload)
            payload = b""


def decode_items(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def read_offline_launches(run):
    launches = []
    for path in sorted(run.path.glob("wandb/offline-run-*/*.wandb"), key=os.path.getmtime):
        records = defaultdict(list)
        for record in read_records(path):
            record_type = record.WhichOneof("record_type")
            records[record_type].append(getattr(record, record_type))
        rows = [decode_items(row.item) for row in records["history"]]
        launches.append(
            SimpleNamespace(
                run=records["run"][0],
                config=decode_items(records["run"][0].config.update),
                rows=rows,
                steps=[row["env_steps"] for row in rows if "steps_per_second" in row],
                axes={metric.glob_name: metric.step_metric for metric in records["metric"]},
                summary=decode_items(item for summary in records["summary"] for item in summary.update),
                exit_code=records["exit"][0].exit_code,
            )
        )
    return launches


def read_tensorboard_scalars(name):
    return EventAccumulator(str(RUN.path / "tensorboard")).Reload().Scalars(name)


def test_three_jobs_with_a_failure_in_the_second_are_three_wandb_runs(wandb_server):
    sweep = f"-m {WANDB_OVERRIDE} study=three seed=7 model=lstm"
    assert call_cli(*get_train_arguments(sweep, "+env.options.fault_directory=a")) == 0
    schedule_fault("raise", fault_directory="b")
    assert call_cli(*get_train_arguments(sweep, "+env.options.fault_directory=a,b,c")) == 1
    for run, option in zip(find_local_runs(), "abc", strict=True):
        (launch,) = read_offline_launches(run)
        assert (launch.run.run_id, launch.run.run_group) == (run.read_result()["id"], "three")
        assert (launch.config["game"], launch.config["seed"]) == ("faulty_envs:Faulty-v0", 7)
        assert launch.config["variant"] == run.read_result()["variant"]
        assert launch.config["env"]["options"] == {"fault_directory": option}
        assert launch.axes["*"] == "env_steps"
        assert launch.steps == read_logged_steps(run)
        assert launch.exit_code == (1 if option == "b" else 0)
        assert launch.summary["eval_mean"] == run.read_result().get("eval", {}).get("mean")
    assert len({run.read_result()["id"] for run in find_local_runs()}) == 3
    assert wandb_server.request_count == 0


def test_wandb_sync_of_a_resumed_offline_run_has_no_duplicate_steps(wandb_server):
    schedule_fault("raise", at_step=45)
    with pytest.raises(RuntimeError):
        train_tiny_run(WANDB_OVERRIDE, "checkpoint.keep_every_steps=40")
    train_tiny_run(WANDB_OVERRIDE)
    assert [launch.steps for launch in read_offline_launches(RUN)] == [[80, 160], [240, 320, 400]]

    command = [sys.executable, "-m", "wandb", "sync", *sorted(RUN.path.glob("wandb/offline-run-*"))]
    subprocess.run(command, env=os.environ | {"WANDB_MODE": "online"}, check=True, timeout=120)
    history = wandb_server.get_run(RUN.read_result()["id"]).history
    assert [(row["_step"], row["env_steps"]) for row in history] == list(enumerate(read_logged_steps()))


def test_an_outage_at_the_start_falls_back_to_offline(wandb_server, monkeypatch, caplog):
    wandb_server.failing_path = ""
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "3")
    assert_run_complete(train_tiny_run(WANDB_OVERRIDE, "logger.mode=online"), 400)
    assert "W&B did not start in online mode" in caplog.text
    assert read_offline_launches(RUN)[0].steps == read_logged_steps()


def test_a_killed_wandb_service_affects_only_the_current_job(monkeypatch):
    def kill_service(*_):
        (service,) = (child for child in psutil.Process().children() if "wandb" in child.name())
        service.kill()

    with monkeypatch.context() as patch:
        patch.setattr(MetricsCallback, "on_train_start", kill_service)
        assert_run_complete(train_tiny_run(WANDB_OVERRIDE), 400)
    assert call_cli(*get_train_arguments(WANDB_OVERRIDE)) == 0
    assert read_offline_launches(find_local_runs()[0])[0].steps == read_logged_steps()


def test_a_callback_logs_to_wandb_through_the_trainer():
    train_tiny_run(WANDB_OVERRIDE, LOGGING_CALLBACK)
    (launch,) = read_offline_launches(RUN)
    assert {"is_wandb": 1, "env_steps": 400}.items() <= launch.rows[-1].items()


def test_a_callback_logs_to_tensorboard_through_the_trainer():
    train_tiny_run("logger=tensorboard", LOGGING_CALLBACK)
    assert [(event.step, event.value) for event in read_tensorboard_scalars("is_tensorboard")] == [(400, 1)]


def test_tensorboard_has_each_row_once_after_a_resume():
    for total_steps in (160, 400):
        train_tiny_run("logger=tensorboard", steps=total_steps)
    assert [event.step for event in read_tensorboard_scalars("loss")] == read_logged_steps()


def test_a_tensorboard_failure_does_not_stop_training(caplog):
    RUN.path.mkdir()
    (RUN.path / "tensorboard").write_text("not a directory")
    assert_run_complete(train_tiny_run("logger=tensorboard"), 400)
    assert "logger=tensorboard failed" in caplog.text


def test_a_logger_class_gets_its_options_the_rows_and_the_evaluation():
    train_tiny_run("logger._target_=lightning.pytorch.loggers.CSVLogger +logger.options.name=custom")
    with (RUN.path / "custom/version_0/metrics.csv").open() as file:
        *rows, evaluation_row = csv.DictReader(file)
    assert [int(row["step"]) for row in rows if row["loss"]] == read_logged_steps()
    assert int(evaluation_row["step"]) == 400
    assert float(evaluation_row["eval_mean"]) == RUN.read_result()["eval"]["mean"]
