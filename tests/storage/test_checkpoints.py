"""When checkpoints are saved, and that no fault leaves a run without a valid one."""

import contextlib
import errno
import os
import resource
import signal
from unittest import mock

import pytest
import torch
from faulty_envs import schedule_fault
from lifecycle import CHECKPOINT_EVERY_ROLLOUT, RUN, assert_run_complete, train_tiny_run

import attnrl
from attnrl.errors import UserError
from attnrl.runtime.signals import SignalExit
from attnrl.storage import checkpoints, files

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("working_directory")]


def load_checkpoint_step():
    return checkpoints.load_last_checkpoint(RUN)["env_steps"]


def flip_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0xFF
    path.write_bytes(data)


def test_the_timer_saves_checkpoints_during_training():
    schedule_fault("raise", at_step=35)
    with pytest.raises(RuntimeError):
        train_tiny_run(CHECKPOINT_EVERY_ROLLOUT)
    assert load_checkpoint_step() == 120
    assert torch.load(RUN.previous_checkpoint, weights_only=True)["env_steps"] == 80


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR2])
def test_a_signal_saves_every_collected_step_and_exits_with_the_conventional_code(signal_number):
    schedule_fault(signal_number.name, at_step=35)
    original_handler = signal.getsignal(signal_number)
    with pytest.raises(SignalExit) as exit_info:
        train_tiny_run()
    assert exit_info.value.code == 128 + signal_number
    assert load_checkpoint_step() == RUN.read_result()["env_steps"] == 160
    assert signal.getsignal(signal_number) == original_handler


def test_submitit_requeues_only_once_the_checkpoint_is_saved():
    saved_at_requeue = []
    schedule_fault("SIGUSR2", "SIGTERM", at_step=35)
    original_handler = signal.signal(signal.SIGUSR2, lambda *_: saved_at_requeue.append(load_checkpoint_step()))
    try:
        with pytest.raises(SignalExit):
            train_tiny_run()
    finally:
        signal.signal(signal.SIGUSR2, original_handler)
    assert saved_at_requeue == [160]


def test_snapshots_are_saved_at_their_interval_across_a_resume_and_can_be_loaded():
    for total_steps in (200, 400):
        train_tiny_run("checkpoint.keep_every_steps=120", steps=total_steps)
    snapshots = sorted(RUN.checkpoint_directory.glob("step=*"))
    assert [path.name for path in snapshots] == ["step=120.ckpt", "step=240.ckpt", "step=360.ckpt"]
    assert [attnrl.load(path).env_steps for path in snapshots] == [120, 240, 360]


@pytest.mark.parametrize("corruption", ["empty", "truncated", "flipped", "missing"])
def test_a_corrupt_last_checkpoint_falls_back_to_the_previous_one(corruption, caplog, capsys):
    path = train_tiny_run(CHECKPOINT_EVERY_ROLLOUT, steps=200).last_checkpoint
    middle = path.stat().st_size // 2
    if corruption == "flipped":
        flip_byte(path, middle)
    elif corruption == "missing":
        path.unlink()
    else:
        os.truncate(path, middle if corruption == "truncated" else 0)
    assert_run_complete(train_tiny_run(), 400)
    assert "resuming at step 160" in capsys.readouterr().out
    assert ("last.ckpt is corrupt: using previous.ckpt, from step 160" in caplog.text) == (corruption != "missing")
    assert checkpoints.load_checkpoint(RUN.previous_checkpoint)["env_steps"] == 160


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_no_flipped_byte_gives_wrong_weights_or_an_unexpected_exception():
    weights = torch.arange(8.0)
    path = RUN.last_checkpoint
    checkpoints.save_checkpoint(path, {"weights": weights})
    for offset in range(path.stat().st_size):
        flip_byte(path, offset)
        with contextlib.suppress(checkpoints.CorruptCheckpointError):
            assert checkpoints.load_checkpoint(path)["weights"].equal(weights), offset
        flip_byte(path, offset)


def test_without_a_valid_checkpoint_nothing_is_overwritten():
    result = train_tiny_run(CHECKPOINT_EVERY_ROLLOUT, steps=80).read_result()
    for path in (RUN.last_checkpoint, RUN.previous_checkpoint):
        path.write_text("noise")
    with pytest.raises(UserError, match=r"last\.ckpt is corrupt, and there is no valid earlier checkpoint"):
        train_tiny_run()
    assert RUN.read_result() == result


def test_a_partial_write_reports_a_full_disk_and_preserves_the_last_checkpoint():
    size = train_tiny_run(steps=80).last_checkpoint.stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2, limits[1]))
    try:
        with pytest.raises(UserError, match="The disk is full"):
            train_tiny_run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(RUN.checkpoint_directory.iterdir()) == [RUN.last_checkpoint]
    assert (load_checkpoint_step(), RUN.read_result()["status"]) == (80, "failed")
    assert_run_complete(train_tiny_run(), 400)


def test_a_full_disk_is_reported_even_if_the_result_cannot_be_written():
    train_tiny_run(steps=80)
    with (
        mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left on device")),
        pytest.raises(UserError, match="The disk is full"),
    ):
        train_tiny_run()
    assert_run_complete(RUN, 80)


def test_a_file_is_synced_before_it_replaces_the_old_one(tmp_path):
    path = tmp_path / "data.txt"
    syncs = []
    path.write_text("old")
    with mock.patch("os.fsync", lambda descriptor: syncs.append((os.fstat(descriptor).st_ino, path.read_text()))):
        files.write_text(path, "new")
    assert syncs == [(path.stat().st_ino, "old"), (tmp_path.stat().st_ino, "new")]
