import signal

import numpy as np
import pytest
import support
import torch
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from attnrl.runtime.signals import SignalExit
from attnrl.storage import checkpoints
from attnrl.training.callbacks.attention_images import AttentionImageCallback
from attnrl.training.callbacks.checkpoint import CheckpointCallback

pytestmark = pytest.mark.integration

# Snapshots make training pause at exact steps, so the file names are deterministic.
SMALL_A2C = "algo=a2c algo.workers=1 algo.envs_per_worker=2 algo.rollout_steps=5 checkpoint.keep_every_steps=20"
CATCH_A2C = f"env=catch logger=tensorboard {SMALL_A2C}"
IMAGE_EVERY_20_STEPS = "logger.picture_every_steps=20"


@pytest.fixture
def logged_images(monkeypatch):
    """The images that TensorBoard receives, by `env_steps`."""
    images = {}
    monkeypatch.setattr(
        SummaryWriter, "add_image", lambda self, name, image, env_steps, **_: images.update({env_steps: image})
    )
    return images


def get_saved_steps(run_path):
    return sorted(int(path.stem.removeprefix("step=")) for path in run_path.glob("pictures/*"))


def test_images_are_saved_and_logged_without_affecting_training(tmp_path, logged_images):
    run = support.train_run(tmp_path / "enabled", CATCH_A2C, IMAGE_EVERY_20_STEPS, "total_steps=50")
    rng_state = torch.get_rng_state()
    assert get_saved_steps(run.path) == list(logged_images) == [20, 40, 50]
    with Image.open(run.path / "pictures/step=50.png") as image:
        assert np.array_equal(image, logged_images[50])

    control_run = support.train_run(tmp_path / "disabled", CATCH_A2C, "logger.picture_every_steps=null total_steps=50")
    assert not get_saved_steps(control_run.path)
    assert torch.equal(torch.get_rng_state(), rng_state)
    actual = checkpoints.load_last_checkpoint(run)["network"]
    expected = checkpoints.load_last_checkpoint(control_run)["network"]
    assert all(torch.equal(actual[name], expected[name]) for name in expected)


def test_a_tall_screen_keeps_its_aspect_ratio(tmp_path):
    support.train_run(tmp_path, "env.id=Pacman", SMALL_A2C, "total_steps=10 eval.episodes=1 eval.max_steps=2")
    with Image.open(tmp_path / "pictures/step=10.png") as image:
        assert image.width == 5 * round(140 * 160 / 250) + 6 * 4  # five screens, and padding


@pytest.mark.parametrize(
    ("observation", "action", "overrides", "expected_height"),
    [
        ("image_and_vector", "box", "attention=vam attention.heads=2", 2 * (140 + 36)),
        ("grid", "discrete", "attention=vam model.memory=transformer +env.options.mask=info", 140 + 80 + 2 * 36),
        ("vector", "multi_discrete", "model.memory=transformer", 80 + 36),
    ],
)
def test_each_head_and_the_map_over_time_have_a_row(tmp_path, observation, action, overrides, expected_height):
    env = f"env=gym env.id=space_envs:Spaces-v0 +env.options.observation={observation} +env.options.action={action}"
    support.train_run(tmp_path, env, SMALL_A2C, overrides, "total_steps=10 model.centre_inputs=false")
    with Image.open(tmp_path / "pictures/step=10.png") as image:
        assert image.height == expected_height


@pytest.mark.parametrize("overrides", ["attention=fam", "attention=ff"])
def test_no_image_is_saved_without_a_spatial_map(tmp_path, overrides):
    support.train_run(tmp_path, CATCH_A2C, IMAGE_EVERY_20_STEPS, overrides, "total_steps=30")
    assert not (tmp_path / "pictures").exists()


def test_no_image_is_saved_after_a_stop_signal(tmp_path, monkeypatch):
    monkeypatch.setattr(AttentionImageCallback, "on_train_batch_start", lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SignalExit):
        support.train_run(tmp_path, CATCH_A2C, IMAGE_EVERY_20_STEPS, "total_steps=50")
    assert not get_saved_steps(tmp_path)


def test_a_resume_deletes_images_after_its_checkpoint_and_logs_no_step_twice(tmp_path, logged_images, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("before the checkpoint")

    overrides = CATCH_A2C, "logger.every_steps=10"
    support.train_run(tmp_path, *overrides, IMAGE_EVERY_20_STEPS, "total_steps=30")
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="before the checkpoint"):
        patch.setattr(CheckpointCallback, "on_train_end", raise_error)
        patch.setattr(CheckpointCallback, "on_exception", lambda *_: None)
        support.train_run(tmp_path, *overrides, IMAGE_EVERY_20_STEPS, "total_steps=70")
    assert get_saved_steps(tmp_path) == [20, 30, 40, 60]

    logged_images.clear()
    support.train_run(tmp_path, *overrides, "logger.picture_every_steps=1000 total_steps=70")
    assert get_saved_steps(tmp_path) == [20, 30, 70]
    assert not logged_images
