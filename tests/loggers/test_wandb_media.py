"""Tags, notes, the video and the checkpoint, through the real W&B client against a mock server."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
import wandb
from lifecycle import RUN, train_tiny_run
from support import train_run

from attnrl.training.callbacks import attention_video

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("wandb_server")]

CATCH_OVERRIDES = (
    "env=catch algo=a2c algo.envs_per_worker=4 algo.rollout_steps=10 model.centre_inputs=false "
    "logger=wandb logger.picture_every_steps=null total_steps=40 trainer.cores=1"
)
LABEL_OVERRIDES = "logger.tags=[pilot,cpu] logger.notes=first"


def get_remote_run(server):
    return server.get_run(RUN.read_result()["id"])


def get_uploaded_videos(server):
    remote_run = get_remote_run(server)
    rows = [row for row in remote_run.history if "attention_video" in row]
    return {row["env_steps"]: remote_run.files.get(row["attention_video"]["path"]) for row in rows}


def get_uploaded_checkpoints(server):
    return [artifact.files["last.ckpt"] for artifact in server.artifacts if artifact.state == "COMMITTED"]


def read_frames(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    width, height = next(reader)["size"]
    return np.stack([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader])


@pytest.mark.parametrize("uploader", ["training", "attnrl sync", "wandb sync"])
def test_the_server_gets_the_tags_the_notes_the_video_and_the_checkpoint(wandb_server, sync_runs, uploader):
    mode = "online" if uploader == "training" else "offline"
    train_run(RUN.path, CATCH_OVERRIDES, LABEL_OVERRIDES, f"logger.mode={mode} logger.log_checkpoint=true")
    assert (wandb_server.request_count > 0) == (uploader == "training")
    if uploader == "attnrl sync":
        assert "created" in sync_runs()
    elif uploader == "wandb sync":
        command = [sys.executable, "-m", "wandb", "sync", *RUN.path.glob("wandb/offline-run-*")]
        subprocess.run(command, env=os.environ | {"WANDB_MODE": "online"}, check=True, timeout=120)

    fields = get_remote_run(wandb_server).fields
    assert (fields["tags"], fields["notes"]) == (["pilot", "cpu"], "first")
    assert get_uploaded_videos(wandb_server) == {40: (RUN.path / "pictures/step=40.mp4").read_bytes()}
    assert get_uploaded_checkpoints(wandb_server) == [RUN.last_checkpoint.read_bytes()]
    artifact = wandb_server.artifacts[0].fields
    assert artifact["artifactTypeName"] == "model"
    assert artifact["artifactCollectionName"] == f"model-{RUN.read_result()['id']}"
    assert {alias["alias"] for alias in artifact["aliases"]} > {"latest", "step-40"}
    assert "unchanged" in sync_runs()


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_a_continuation_keeps_edits_in_wandb_and_adds_new_labels(wandb_server, sync_runs, mode):
    def continue_run(steps, labels):
        wandb.teardown()
        train_tiny_run(f"logger=wandb logger.mode={mode}", labels, steps=steps)
        if mode == "offline":
            sync_runs()
        fields = get_remote_run(wandb_server).fields
        return fields["tags"], fields["notes"]

    continue_run(80, LABEL_OVERRIDES)
    get_remote_run(wandb_server).fields |= {"tags": ["cpu", "best"], "notes": "edited"}
    assert continue_run(160, LABEL_OVERRIDES) == (["cpu", "best"], "edited")
    new_labels = "logger.tags=[pilot,long] logger.notes=second"
    assert continue_run(240, new_labels) == (["cpu", "best", "long"], "second")
    assert wandb_server.artifacts == []


def test_sync_reports_and_repairs_a_rejected_checkpoint(wandb_server, sync_runs, monkeypatch):
    train_tiny_run("logger.log_checkpoint=true", steps=80)
    wandb_server.failing_path = "/artifact/"
    wandb_server.failure_status = 403
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_FINISH_TIMEOUT", "5")
        assert "lacks the checkpoint" in sync_runs(expected_error="1 of 1 runs were not synced")
    wandb_server.failing_path = None
    assert "updated" in sync_runs()
    first_checkpoint = RUN.last_checkpoint.read_bytes()
    train_tiny_run("logger.log_checkpoint=true", steps=160)
    assert "updated" in sync_runs()
    assert get_uploaded_checkpoints(wandb_server) == [first_checkpoint, RUN.last_checkpoint.read_bytes()]

    RUN.last_checkpoint.symlink_to(RUN.last_checkpoint.rename("private.ckpt").absolute())
    assert "symbolic link" in sync_runs(expected_error="1 of 1 runs were not synced")


def test_the_video_shows_the_overlay_and_leaves_the_evaluation_unchanged():
    evaluations = [
        train_run(name, CATCH_OVERRIDES, overrides).read_result()["eval"]
        for name, overrides in [("dam", "attention=dam"), ("off", "attention=dam logger.log_video=false")]
    ]
    assert evaluations[0] == evaluations[1]
    assert not Path("off/pictures").exists()
    plain_run = train_run("ff", CATCH_OVERRIDES, "attention=ff")
    overlaid_frames = read_frames("dam/pictures/step=40.mp4")
    plain_frames = read_frames(plain_run.path / "pictures/step=40.mp4")
    assert len(overlaid_frames) == len(plain_frames) == 150
    assert np.ptp(plain_frames, axis=0).max() > 200  # the ball moves
    assert np.ptp(overlaid_frames, axis=-1).mean() > 20 > np.ptp(plain_frames, axis=-1).mean()  # Catch itself is gray


def test_a_video_failure_does_not_fail_the_run_and_a_rollback_deletes_the_video(monkeypatch, caplog):
    train_run(RUN.path, CATCH_OVERRIDES)
    shutil.rmtree(RUN.checkpoint_directory)
    RUN.write_result(RUN.read_result() | {"status": "running"})
    monkeypatch.setattr(attention_video, "record_agent", lambda *_, **__: json.loads("{"))
    assert train_run(RUN.path, CATCH_OVERRIDES).read_result()["status"] == "finished"
    assert "The run continues without a video" in caplog.text
    assert list(RUN.path.glob("pictures/*")) == []
