"""`init_from` and `model.freeze_encoder`."""

import json
import shutil

import pytest
from support import TESTS_DIRECTORY, build_config, create_network, train_run

from attnrl.errors import UserError
from attnrl.storage.checkpoints import load_last_checkpoint
from attnrl.storage.run_directory import RunDirectory
from attnrl.training.validation import validate_config
from attnrl.training.warm_start import load_initial_weights

pytestmark = pytest.mark.integration

SMALL_OVERRIDES = (
    "env=catch algo=a2c algo.envs_per_worker=2 algo.rollout_steps=5 model.hidden_size=8 logger.picture_every_steps=null"
)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train_run(tmp_path_factory.mktemp("source"), SMALL_OVERRIDES, "attention=vam total_steps=20")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("attention=vam", ["normalizer", "encoder", "attention", "core", "head"]),
        ("attention=none", ["normalizer", "encoder"]),
        ("attention=vam +env.options={cells:5,cell_pixels:12}", ["encoder", "attention", "core", "head"]),
    ],
)
def test_each_matching_component_is_copied(source, overrides, expected):
    cfg = build_config(SMALL_OVERRIDES, overrides, f"init_from={source.path}")
    network = create_network(cfg)
    weights = load_last_checkpoint(source)["network"]
    assert load_initial_weights(network, cfg)["components"] == expected
    for name, tensor in network.state_dict().items():
        assert (name in weights and tensor.equal(weights[name])) == (name.partition(".")[0] in expected), name


def test_a_frozen_encoder_keeps_its_weights_and_a_resume_needs_no_source(source, tmp_path):
    copy_path = shutil.copytree(source.path, tmp_path / "copy")
    overrides = (
        f"{SMALL_OVERRIDES} attention=vam init_from={copy_path} model.freeze_encoder=true optimizer=adamw seed=2"
    )
    train_run(tmp_path / "run", overrides, "total_steps=20")
    shutil.rmtree(copy_path)
    run = train_run(tmp_path / "run", overrides, "total_steps=40")
    before, after = (load_last_checkpoint(directory)["network"] for directory in (source, run))
    for name in before:
        assert after[name].equal(before[name]) == name.startswith(("encoder", "normalizer")), name
    assert run.read_result()["initialized_from"]["env_steps"] == 20
    assert run.read_result()["updates"] == 4


def test_a_format_1_run_can_be_the_source():
    path = TESTS_DIRECTORY / "stored_runs" / "format-1-dqn-conv1d"
    stored = load_last_checkpoint(RunDirectory(path))["config"]
    overrides = json.loads((path.parent / "recorded.json").read_text())[path.name]["overrides"]
    cfg = build_config(overrides, f"init_from={path}")
    assert stored["model"]["memory"] == "conv1d_lstm"
    assert load_initial_weights(create_network(cfg), cfg)["components"] == ["normalizer", "core", "head"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [("env.frame_stack=2", "has a different encoder"), ("init_from=missing", "init_from: .*missing does not exist")],
)
def test_an_unusable_source_is_rejected_before_training(source, overrides, message):
    with pytest.raises(UserError, match=message):
        validate_config(build_config(SMALL_OVERRIDES, f"init_from={source.path}", overrides))
