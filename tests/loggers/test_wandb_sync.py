"""`attnrl sync` and online training, through the real W&B client against a mock server."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import wandb
from faulty_envs import schedule_fault
from lifecycle import RUN, assert_run_complete, call_cli, faults, read_logged_steps, train_tiny_run
from support import TESTS_DIRECTORY, train_run
from wandb_server import ENTITY

from attnrl.storage.run_directory import RunDirectory
from attnrl.training.callbacks.metrics import MetricsCallback

pytestmark = pytest.mark.integration

ONLINE_OVERRIDES = "logger=wandb logger.mode=online"


def copy_stored_run(name="run", run_id=None):
    run = RunDirectory(Path(shutil.copytree(TESTS_DIRECTORY / "stored_runs/format-1-a3c-dam", name)))
    if run_id:
        run.write_result(run.read_result() | {"id": run_id})
    return run


def get_remote_run(server, run=RUN):
    """Return the only W&B run of `run` that is not superseded."""
    (remote_run,) = (
        candidate
        for candidate in server.runs.values()
        if candidate.config["run_id"] == run.read_result()["id"] and candidate.fields["jobType"] == "train"
    )
    return remote_run


def assert_server_matches_run(server, run=RUN):
    remote_run = get_remote_run(server, run)
    result = run.read_result()
    with run.metrics_file.open() as file:
        expected_rows = [{name: float(text) for name, text in row.items() if text} for row in csv.DictReader(file)]
    actual_rows = [{name: row[name] for name in row if not name.startswith("_")} for row in remote_run.metric_rows]
    assert actual_rows == [pytest.approx(row) for row in expected_rows]
    assert [row["_step"] for row in remote_run.history] == list(range(len(remote_run.history)))
    assert remote_run.summary["status"] == result["status"]
    assert remote_run.summary.get("eval_mean") == result.get("eval", {}).get("mean")
    assert remote_run.config["total_steps"] == result["total_steps"]
    assert remote_run.config["variant"] == result["variant"]
    assert remote_run.fields["state"] == ("failed" if result["status"] == "failed" else "finished")


def assert_sync_writes_nothing(server, sync_runs):
    write_count = server.write_count
    assert "unchanged" in sync_runs()
    assert server.write_count == write_count


def test_online_training_needs_no_sync_after_a_stop_and_a_resume(wandb_server, sync_runs):
    train_tiny_run(ONLINE_OVERRIDES, steps=160)
    get_remote_run(wandb_server).fields["displayName"] = "renamed"
    schedule_fault("SIGTERM", at_step=25)
    with pytest.raises(SystemExit):
        train_tiny_run(ONLINE_OVERRIDES)
    assert RUN.read_result()["status"] == "interrupted"
    assert_server_matches_run(wandb_server)  # not failed, and without the evaluation at 160 steps
    train_tiny_run(ONLINE_OVERRIDES)
    assert_server_matches_run(wandb_server)
    assert [run.fields["displayName"] for run in wandb_server.runs.values()] == ["renamed"]
    assert_sync_writes_nothing(wandb_server, sync_runs)


def test_sync_uploads_and_extends_a_run_that_had_no_logger(wandb_server, sync_runs):
    train_tiny_run(steps=160)
    files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert f"run: created {ENTITY}/attnrl/{RUN.read_result()['id']}\n" == sync_runs()
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == files
    assert_server_matches_run(wandb_server)
    remote_run = get_remote_run(wandb_server)
    user_fields = {"displayName": "renamed", "group": "moved", "notes": "a note", "tags": ["best"]}
    remote_run.fields |= user_fields
    remote_run.fields["summaryMetrics"] = json.dumps(remote_run.summary | {"rating": 5})
    remote_run.fields["config"] = json.dumps(json.loads(remote_run.fields["config"]) | {"owner": {"value": "me"}})
    train_tiny_run()
    assert "updated" in sync_runs()
    assert_server_matches_run(wandb_server)
    assert user_fields.items() <= remote_run.fields.items()
    assert (remote_run.summary["rating"], remote_run.config["owner"]) == (5, "me")
    assert_sync_writes_nothing(wandb_server, sync_runs)


def test_sync_sends_the_rows_that_an_outage_lost(wandb_server, sync_runs, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_FINISH_TIMEOUT", "1")
        patch.setattr(MetricsCallback, "on_train_start", lambda *_: setattr(wandb_server, "failing_path", ""))
        assert_run_complete(train_tiny_run(ONLINE_OVERRIDES), 400)
    wandb.teardown()
    assert "did not start" not in caplog.text
    assert "`attnrl sync` uploads what W&B lacks" in caplog.text
    assert get_remote_run(wandb_server).metric_rows == []
    wandb_server.failing_path = None
    assert "updated" in sync_runs()
    assert_server_matches_run(wandb_server)


def test_sync_replaces_a_run_with_a_gap_in_its_history(wandb_server, sync_runs):
    train_tiny_run("logger=wandb", steps=160)
    assert wandb_server.request_count == 0
    train_tiny_run(ONLINE_OVERRIDES)
    assert [row["env_steps"] for row in get_remote_run(wandb_server).metric_rows] == [240, 320, 400]
    assert "replaced" in sync_runs()
    assert_server_matches_run(wandb_server)


def test_sync_replaces_rolled_back_rows_and_deletes_nothing(wandb_server, sync_runs):
    schedule_fault("raise", at_step=45)
    with pytest.raises(RuntimeError):
        train_tiny_run(ONLINE_OVERRIDES, "checkpoint.keep_every_steps=40")  # rows are then written after every rollout
    assert read_logged_steps() == [80, 160]
    assert_server_matches_run(wandb_server)
    shutil.rmtree(RUN.checkpoint_directory, ignore_errors=True)  # as after a kill before the first checkpoint
    train_tiny_run(ONLINE_OVERRIDES)
    original_run = get_remote_run(wandb_server)
    original_run.fields |= {"notes": "a note", "tags": ["best"]}
    original_history = list(original_run.history)

    assert "replaced" in sync_runs()
    assert_server_matches_run(wandb_server)
    replacement = get_remote_run(wandb_server)
    assert replacement.path == f"{original_run.path}-1"
    assert (replacement.fields["notes"], replacement.fields["tags"]) == ("a note", ["best"])
    assert original_run.history == original_history
    assert original_run.fields["group"] == original_run.config["variant"] == "superseded"
    assert_sync_writes_nothing(wandb_server, sync_runs)

    wandb.teardown()
    train_tiny_run(ONLINE_OVERRIDES, steps=480)
    assert [row["env_steps"] for row in replacement.metric_rows] == read_logged_steps()
    assert original_run.history == original_history


def test_sync_replaces_a_run_with_a_duplicate_row(wandb_server, sync_runs):
    run = copy_stored_run()
    sync_runs()
    history = get_remote_run(wandb_server).history
    history.append(history[-1] | {"_step": len(history)})
    assert "replaced" in sync_runs()
    assert_server_matches_run(wandb_server, run)


def test_a_deleted_run_is_recreated(wandb_server, sync_runs, monkeypatch):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "6")  # training retries a deleted id for this long
    train_tiny_run(ONLINE_OVERRIDES, steps=160)
    wandb_server.delete_run(get_remote_run(wandb_server))
    train_tiny_run(ONLINE_OVERRIDES)
    assert get_remote_run(wandb_server).path.endswith("-1")
    wandb_server.delete_run(get_remote_run(wandb_server))
    assert "created" in sync_runs()
    assert get_remote_run(wandb_server).path.endswith("-2")
    assert_server_matches_run(wandb_server)
    assert_sync_writes_nothing(wandb_server, sync_runs)


def test_sync_repairs_attention_images(wandb_server, sync_runs):
    def get_uploaded_steps():
        remote_run = get_remote_run(wandb_server)
        rows = [row for row in remote_run.history if "attention" in row]
        return sorted({row["env_steps"] for row in rows if row["attention"]["path"] in remote_run.files})

    overrides = (
        "env=catch attention=dam algo=a2c algo.envs_per_worker=4 algo.rollout_steps=10 model.centre_inputs=false"
    )
    train_run(
        RUN.path,
        overrides,
        ONLINE_OVERRIDES,
        "total_steps=80 logger.picture_every_steps=40 logger.log_video=false trainer.cores=1",
    )
    assert get_uploaded_steps() == [40, 80]
    assert_sync_writes_nothing(wandb_server, sync_runs)
    get_remote_run(wandb_server).files.clear()  # the rows arrived, and the files did not
    assert "updated" in sync_runs()
    assert get_uploaded_steps() == [40, 80]
    (RUN.path / "pictures/step=40.png").unlink()  # as a rollback does
    assert "replaced" in sync_runs()
    assert get_uploaded_steps() == [80]
    assert_sync_writes_nothing(wandb_server, sync_runs)


def test_sync_uploads_extends_and_repairs_the_evaluation_curve(wandb_server, sync_runs):
    def assert_curve_matches(expected_steps):
        rows = [row for row in get_remote_run(wandb_server).history if "eval_curve/mean" in row]
        assert [row["env_steps"] for row in rows] == expected_steps
        expected_means = faults.read_column(RUN.eval_curve_file, "mean")
        assert [row["eval_curve/mean"] for row in rows] == pytest.approx(expected_means)

    train_tiny_run(ONLINE_OVERRIDES, "eval.every_steps=80", steps=160)
    assert_curve_matches([80, 160])
    assert_sync_writes_nothing(wandb_server, sync_runs)
    train_tiny_run("eval.every_steps=80", steps=240)
    assert "updated" in sync_runs()
    assert_curve_matches([80, 160, 240])
    next(row for row in get_remote_run(wandb_server).history if "eval_curve/mean" in row)["eval_curve/mean"] = 99
    assert "replaced" in sync_runs()
    assert_curve_matches([80, 160, 240])


def test_sync_uploads_the_conditions_of_the_current_weights(wandb_server, sync_runs):
    key = "condition/env.options.fault_directory=other/mean"
    train_tiny_run(steps=80)
    sync_runs()
    assert call_cli("eval", str(RUN.path), "++env.options.fault_directory=other") == 0
    assert "updated" in sync_runs()
    (evaluation,) = RUN.read_evaluations("eval").values()
    assert get_remote_run(wandb_server).summary[key] == evaluation["mean"]
    assert_sync_writes_nothing(wandb_server, sync_runs)
    train_tiny_run(steps=160)
    assert "updated" in sync_runs()
    assert get_remote_run(wandb_server).summary.get(key) is None
    assert_sync_writes_nothing(wandb_server, sync_runs)


def test_a_run_without_metrics_gets_episode_means(wandb_server, sync_runs):
    run = copy_stored_run()
    run.metrics_file.unlink()
    run.write_config(run.read_config() | {"logger": run.read_config()["logger"] | {"every_steps": 100}})
    run.episodes_file.write_text("env_steps,seconds,score,length\n40,1,1,10\n100,2,2,20\n120,3,5,9\n160,4")
    sync_runs("run", "--project", "other", "--entity", "team")
    remote_run = wandb_server.get_run(run.read_result()["id"], "other", "team")
    actual_rows = [
        [row[name] for name in ("env_steps", "seconds", "score", "game_length")] for row in remote_run.history
    ]
    assert actual_rows == [[100, 2, 1.5, 15], [120, 3, 5, 9]]
    assert remote_run.summary["eval_mean"] == run.read_result()["eval"]["mean"]


def test_episode_means_do_not_replace_uploaded_metrics(wandb_server, sync_runs):
    run = copy_stored_run()
    sync_runs()
    run.metrics_file.unlink()
    assert_sync_writes_nothing(wandb_server, sync_runs)


def test_nonfinite_values_and_a_killed_run_sync_once(wandb_server, sync_runs):
    run = copy_stored_run()
    run.metrics_file.write_text("env_steps,seconds,a,b\n100,1,nan,-inf\n", newline="\r\n")
    run.write_result(
        {name: value for name, value in run.read_result().items() if name != "eval"} | {"status": "running"}
    )
    sync_runs()
    assert get_remote_run(wandb_server).summary["status"] == "interrupted"
    assert_sync_writes_nothing(wandb_server, sync_runs)
    get_remote_run(wandb_server).fields["state"] = "crashed"
    assert "updated" in sync_runs()
    assert get_remote_run(wandb_server).fields["state"] == "finished"


def test_corrupt_runs_do_not_abort_the_command(wandb_server, sync_runs):
    copy_stored_run("bad_id", "../escape")
    copy_stored_run("bad_metrics", "1").metrics_file.write_text("env_steps;score\n1;2\n")
    (copy_stored_run("bad_result", "2").path / "result.json").write_text("{")
    copy_stored_run("bad_config", "3").write_config({})
    (copy_stored_run("bad_image", "4").path / "pictures").mkdir()
    Path("bad_image/pictures/step=1.png").write_text("not an image")
    Path("private.csv").write_text("env_steps,seconds\n1,2\n")
    copy_stored_run("bad_link", "5").metrics_file.unlink()
    Path("bad_link/metrics.csv").symlink_to("../private.csv")
    copy_stored_run("unstarted").write_result({"status": "failed", "error": "no such env"})
    valid_run = copy_stored_run("valid")
    copy_stored_run("valid_copy")
    with copy_stored_run("training", "6").acquire_lock():
        output = sync_runs(expected_error="6 of 10 runs were not synced")
    outcomes = dict(line.split(": ", 1) for line in output.splitlines())
    assert all(outcome.startswith("failed") == name.startswith("bad") for name, outcome in outcomes.items())
    assert all(outcomes[name].startswith("skipped") for name in ("unstarted", "valid_copy", "training"))
    assert "symbolic link" in outcomes["bad_link"]
    assert len(wandb_server.runs) == 1
    assert_server_matches_run(wandb_server, valid_run)


def test_a_received_run_is_only_data(wandb_server, sync_runs, monkeypatch):
    run = copy_stored_run()
    config = run.read_config()
    config["algo"]["_target_"] = "payload.Algorithm"
    run.write_config(config | {"study": "${oc.env:TOKEN}"})
    (run.path / "payload.py").write_text("raise SystemExit('imported')")
    monkeypatch.setenv("TOKEN", "private")
    monkeypatch.chdir(run.path)
    monkeypatch.syspath_prepend(".")
    monkeypatch.delenv("WANDB_DIR")
    Path("wandb").mkdir()
    Path("wandb/settings").write_text("[default]\nentity = intruder\n")
    Path("config-defaults.yaml").write_text("injected:\n  value: 1\n")
    sync_runs()
    (remote_run,) = wandb_server.runs.values()
    assert remote_run.path.startswith(ENTITY)
    assert remote_run.config["study"] == "${oc.env:TOKEN}"
    assert "injected" not in remote_run.config


def test_sync_reports_a_rejected_upload(wandb_server, sync_runs, monkeypatch):
    copy_stored_run()
    wandb_server.failing_path = "file_stream"
    wandb_server.failure_status = 400
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_FINISH_TIMEOUT", "1")
        assert "run: failed" in sync_runs(expected_error="1 of 1 runs were not synced")
    wandb_server.failing_path = None
    assert "updated" in sync_runs()
    assert_server_matches_run(wandb_server)


def test_sync_reports_an_unavailable_server(wandb_server, sync_runs, monkeypatch):
    copy_stored_run()
    wandb_server.failing_path = ""
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "1")
    assert sync_runs(expected_error="Cannot connect to W&B") == ""


def test_sync_validates_its_arguments_before_connecting(wandb_server, sync_runs):
    sync_runs(expected_error="There are no runs in .")
    sync_runs(".", "--project", "a/b", expected_error="--project=a/b is not a valid W&B name")
    assert wandb_server.request_count == 0
