"""Sweeps of `wandb agent`, with the real agent and client against a mock server."""

import os
from pathlib import Path

import pytest
import wandb
from hydra._internal.utils import get_args_parser
from lifecycle import TINY_OVERRIDES, call_cli, find_local_runs, get_train_arguments
from support import ATTNRL_COMMAND, compose_settings, get_subprocess_env
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args
from wandb.wandb_agent import Agent
from wandb_server import SWEEP_PROJECT_PATH

from attnrl.errors import UserError
from attnrl.sweeps.arguments import HYDRA_LONG_FLAGS, to_hydra_arguments
from attnrl.sweeps.hydra_compat import isolate_hydra
from attnrl.sweeps.overrides import parse_override


@pytest.fixture
def trial_variables(monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep1")
    monkeypatch.setenv("WANDB_RUN_ID", "trial1")


def format_parameters(parameters, macro="args"):
    return create_sweep_command_args({"args": {key: {"value": value} for key, value in parameters.items()}})[macro]


@pytest.mark.parametrize("macro", ["args", "args_no_hyphens"])
def test_values_arrive_as_the_sweep_has_them(trial_variables, macro):
    parameters = {
        "algo": "ppo",
        "algo.clip_rewards": True,
        "model.centre_inputs": False,
        "algo.max_grad_norm": None,
        "optimizer.eps": 1e-05,
        "model.convolutions": [[8, 4, 2, 0], [16, 3, 1, 1]],
        "model.memory": "none",
        "logger.tags": ["a", "b,c"],
        "logger.notes": "one,two",
        "study": "1.10",
        "eval": {"episodes": 7, "round_steps": None},
        "+env.options.names": [None, True],
    }
    *overrides, directory_override = to_hydra_arguments(format_parameters(parameters, macro))
    assert directory_override.endswith("/sweep-sweep1/trial1'")
    settings = compose_settings(*overrides)
    assert settings["algo"]["name"] == parameters.pop("algo")
    assert parameters.pop("eval").items() <= settings["eval"].items()
    for key, expected in parameters.items():
        actual = settings
        for name in key.lstrip("+").split("."):
            actual = actual[name]
        assert actual == expected, key


def test_hydras_flags_are_not_keys():
    flags = ["--cfg=job", "--package=algo", "--resolve", "--config-dir", "a=b", "--config-n=other"]
    assert to_hydra_arguments([*flags, "--seed=2"]) == ["seed=2", *flags]
    with isolate_hydra():
        assert set(HYDRA_LONG_FLAGS) == {flag for flag in get_args_parser()._option_string_actions if flag[1] == "-"}


@pytest.mark.parametrize("notes", ["first try, with dam", "it's 1.10 [really]", "2"])
def test_notes_are_free_text(notes):
    (override,) = to_hydra_arguments([f"logger.notes={notes}"])
    assert parse_override(override).value() == notes


def test_an_explicit_run_directory_is_the_parent_of_the_trials(trial_variables):
    assert to_hydra_arguments(["hydra.run.dir=tuning"])[-1] == "hydra.run.dir='tuning/sweep-sweep1/trial1'"


def test_a_trial_that_could_not_report_is_rejected(trial_variables, working_directory):
    with pytest.raises(UserError, match="Remove -m"):
        to_hydra_arguments(["-m", "--seed=1"])
    assert "Use logger=wandb" in call_cli(*get_train_arguments())
    assert find_local_runs() == []


@pytest.mark.integration
def test_the_agents_trial_joins_the_sweep_and_reports_its_metric(wandb_server, sync_runs, monkeypatch):
    fixed_overrides = f"{TINY_OVERRIDES} trainer=cpu eval.episodes=2 total_steps=160 logger.project=other".split()
    wandb_server.sweep_config = {"command": [*ATTNRL_COMMAND, "train", *fixed_overrides, "${args}"]}
    parameters = {"algo": "a2c", "optimizer.lr": 1e-05, "algo.max_grad_norm": None, "logger.tags": ["a b"]}
    wandb_server.pending_trials = {"trial1": parameters}
    original_variables = dict(os.environ)
    os.environ |= get_subprocess_env()
    del os.environ["WANDB_MODE"]  # the server is the mock
    monkeypatch.setattr(Agent, "POLL_INTERVAL", 0.1)
    wandb.agent(f"{SWEEP_PROJECT_PATH}/sweep1", count=1)

    (run,) = find_local_runs()
    result = run.read_result()
    assert run.path == Path("outputs/default/sweep-sweep1/trial1")
    assert (result["status"], result["id"]) == ("finished", "trial1")
    assert run.read_config()["optimizer"]["lr"] == 1e-05
    (remote_run,) = wandb_server.runs.values()
    assert remote_run.path == f"{SWEEP_PROJECT_PATH}/trial1"
    assert (remote_run.fields["sweepName"], remote_run.fields["state"]) == ("sweep1", "finished")
    assert remote_run.fields["tags"] == ["a b"]
    assert remote_run.history[-1]["eval_mean"] == remote_run.summary["eval_mean"] == result["eval"]["mean"]

    for variable in os.environ.keys() - original_variables.keys() - {"WANDB_SERVICE"}:
        del os.environ[variable]
    assert f"unchanged {remote_run.path}" in sync_runs()
    remote_run.fields["state"] = "crashed"
    assert "updated" in sync_runs()
    assert parameters.items() <= remote_run.config.items()
