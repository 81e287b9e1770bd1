"""Invalid input is rejected before anything starts, in a line that names the key and the fix."""

import sys

import pytest
from support import build_config, run_cli

from attnrl import cli
from attnrl.errors import UserError
from attnrl.runtime import hardware
from attnrl.training.validation import get_config_warnings, validate_config

EXPECTED_MESSAGES = {
    "env.id=Breakot": ["env.id=Breakot", "Did you mean breakout?"],
    "env.id=CartPole-v1": ["env=gym"],
    "env=gym env.id=Cartpole-v1": ["env.id", "Did you mean CartPole-v1?"],
    "env=gym env.id=nowhere:Thing-v0": ["env.id", "No module named 'nowhere'"],
    "env=gym +env.options.color=red": ["env.options", "color"],
    "env=gym env.sticky_actions=0.1": ["env.sticky_actions", "Atari only"],
    "env=gym env.id=Pendulum-v1 algo=dqn": ["env.id=Pendulum-v1", "continuous", "Discrete"],
    "env=gym attention=dam": ["attention=dam", "attention=none"],
    "env=catch model=mlp": ["model", "model=auto"],
    "env=catch env.frame_size=20": ["env.frame_size", "too small"],
    "algo.gama=0.9": ["algo.gama", "Did you mean gamma?"],
    "+algo.gama=0.9": ["algo.gama", "Did you mean gamma?"],
    "algo.double=true": ["algo.double", "The keys of algo are"],
    "lr=0.1": ["lr", "optimizer.lr"],
    "attention=dma": ["attention=dma", "Did you mean dam?"],
    "seed=one": ["seed", "Integer"],
    "algo.gamma=1.5": ["algo.gamma=1.5", "at most 1"],
    "optimizer.lr=nan": ["optimizer.lr", "above 0"],
    "total_steps=0": ["total_steps=0", "at least 1"],
    "precision=fp16": ["precision=fp16", "bf16"],
    "seed=1,2": ["seed=1,2", "-m"],
    "Pong": ["Pong", "KEY=VALUE"],
    "env=catch trainer=gpu": ["a3c", "algo=a2c"],
    "env=gym model.batch_norm=true": ["model.batch_norm", "algo=dqn"],
    "env=catch algo=ppo algo.minibatches=99": ["algo.minibatches", "at most 64"],
    "env=catch algo=dqn algo.replay_size=10": ["algo.replay_size", "at least"],
    "algo=dqn algo.replay_size=1e10": ["algo.replay_size", "GB"],
    "env=catch algo.workers=1000000": ["algo.workers", "GB"],
    "env=catch attention._target_=os.system": ["attention._target_", "subclass"],
    "env.name=Breakout": ["only a label", "env.id=Breakout"],
    "attention.name=vam": ["only a label", "attention=vam"],
    "env=Breakout": ["env.id=Breakout"],
    "env.id=catch": ["env=catch"],
    "logger=null": ["logger=none"],
    "env=mountain_car env.options.hide_velocity=no": ["env.options.hide_velocity=no", "true or false"],
    "env=recall env.options.delay=-1": ["env.options.delay", "at least 1"],
    "experiment=ling2020 eval.episodes=2": ["eval.round_steps=null"],
    "experiment=chang2022 algo=a2c": ["experiment/chang2022.yaml", "algo.double"],
    "env=catch algo=dqn algo.sequence_length=2": ["algo.sequence_length", "algo.stored_state=false"],
    "env=catch model.hidden_size=200000": ["model.hidden_size=200000", "GB"],
    "env=gym model.head_sizes=[100000,100000]": ["model.head_sizes", "GB"],
    "env=catch algo.rollout_steps=1e9": ["algo.rollout_steps=1000000000", "GB"],
    "env=gym algo=dqn algo.batch_size=1e9": ["algo.batch_size=1000000000", "GB"],
    "env=gym eval.episodes=1e9": ["eval.episodes", "at most"],
    "~logger": ["logger=none"],
    "optimizer.name=sgd": ["adam, adamw, auto, muon, rmsprop"],
    "-m seed=1,2 --cfg job": ["-m and --cfg", "omit -m"],
    "-m seed=range(1000) algo.rollout_steps=range(1,1001)": ["seed × algo.rollout_steps", "10,000 jobs"],
    "-m env=catch seed=range(0)": ["no jobs"],
    "-m env.id=Pong,Breakot": ["Did you mean breakout?"],
    "-m env=catch,gym attention=dam": ["attention=dam"],
    "-m env=catch algo.gamma=0.9,x": ["algo.gamma", "Float"],
    "-m env=catch total_steps=100,200": ["same run directory", "total_steps=100"],
    "-m env=gym seed=1,-1": ["seed=-1", "at least 0"],
    "-m env=gym algo.gamma=0.9,1.5": ["algo.gamma=1.5", "at most 1"],
    "-m env=gym total_steps=10 algo=ppo algo.minibatches=2,1000000": ["algo.minibatches", "at most"],
    "-m env=gym algo=dqn algo.batch_size=8,1e9": ["algo.batch_size=1000000000", "GB"],
    "-m env.id=Pong,pong": ["same run directory"],
}


@pytest.fixture
def get_error_message(tmp_path, monkeypatch, capfd):
    def run_command(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["attnrl", "train", *arguments])
        monkeypatch.setattr(sys, "path", sys.path.copy())
        before = set(tmp_path.iterdir())
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        assert set(tmp_path.iterdir()) == before and capfd.readouterr() == ("", "")
        assert "\n" not in exit_info.value.code, exit_info.value.code
        return exit_info.value.code

    return run_command


@pytest.mark.parametrize("arguments", EXPECTED_MESSAGES)
@pytest.mark.integration
def test_invalid_arguments_are_rejected_in_one_line_with_nothing_written(arguments, get_error_message):
    message = get_error_message(*arguments.split())
    assert all(part in message for part in EXPECTED_MESSAGES[arguments]), message


@pytest.mark.integration
def test_a_validation_error_reaches_stderr_without_a_traceback(tmp_path):
    process = run_cli("train", "-m", "env.id=Pong,Pnog", cwd=tmp_path, check=False)
    assert (process.returncode, process.stdout) == (1, "")
    assert process.stderr == "attnrl: env.id=Pnog is not an Atari game. Did you mean pong?\n"


def test_insufficient_shared_memory_is_rejected(monkeypatch):
    monkeypatch.setattr(hardware, "get_free_shared_memory", lambda: 64_000_000)
    with pytest.raises(UserError, match=r"/dev/shm has 64 MB.*--shm-size.*algo\.workers=0"):
        validate_config(build_config("env=catch algo=dqn algo.workers=1"))
    validate_config(build_config("env=catch algo=dqn algo.workers=0"))


@pytest.mark.parametrize(
    ("file", "text", "option", "reason"),
    [
        ("attention/dam.yaml", b"name: custom", "attention=dam", "name of a built-in option"),
        ("config.yaml", b"seed: 7", "env=catch", "experiment/NAME.yaml"),
        ("attention/custom.yaml", b"name: [", "attention=custom", "custom.yaml"),
        ("attention/custom.yaml", b"name: custom\nrank: 4", "attention=custom", "attention.rank"),
        ("attention/custom.yaml", b"name: caf\xe9", "attention=custom", "UTF-8"),
        ("model/custom.yaml", b"name: custom", "model=custom", "defaults: [nature]"),
        ("experiment/custom.yaml", b"seed: 2", "experiment=custom", "# @package _global_"),
        ("experiment/custom.yaml", b"# @package _global_\nalgo: ppo", "experiment=custom", "override /GROUP"),
        ("experiment/custom.yaml", b"# @package _global_\nenv: {name: Boxing}", "experiment=custom", "env.id=Boxing"),
    ],
)
def test_a_users_invalid_yaml_is_rejected(tmp_path, get_error_message, file, text, option, reason):
    (path := tmp_path / "custom=1" / file).parent.mkdir(parents=True)
    path.write_bytes(text)
    assert reason in get_error_message("--config-dir", "custom=1", option)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [("env=recall algo=dqn total_steps=1000", "algo.learning_starts"), ("env=gym env.id=ALE/Pong-v5", "env=atari")],
)
def test_a_rarely_intended_setting_gets_a_warning(overrides, expected):
    (message,) = get_config_warnings(build_config(overrides))
    assert expected in message and not list(get_config_warnings(build_config("algo=dqn")))
