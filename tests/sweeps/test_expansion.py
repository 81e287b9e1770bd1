"""Reusing composed configs and networks across a sweep's jobs gives the results of processing each job alone."""

from pathlib import Path

import pytest
from hydra.core.global_hydra import GlobalHydra
from lifecycle import call_cli

from attnrl.errors import UserError
from attnrl.sweeps import callback, expansion
from attnrl.training import validation

pytestmark = pytest.mark.usefixtures("working_directory")


def stop_command(*_):
    raise UserError("stopped")


@pytest.fixture
def expand_sweep(monkeypatch):
    """Return the jobs of a command, after comparing each with Hydra's own composition."""

    def expand_arguments(arguments):
        jobs = []

        def record_jobs(config):
            jobs.extend(expansion.expand_sweep(config))
            for job in jobs:
                cfg = GlobalHydra.instance().config_loader().load_sweep_config(config, job.overrides)
                assert job == expansion.Job.from_config(cfg, "hydra.sweep.dir", "hydra.sweep.subdir")
            stop_command()

        monkeypatch.setattr(callback, "expand_sweep", record_jobs)
        assert call_cli("train", "-m", *arguments.split()) == "attnrl: stopped"
        return jobs

    return expand_arguments


@pytest.mark.parametrize(
    "arguments",
    [
        "env=catch,atari seed=1,2 eval.seed=${seed}",
        "env=gym +env.options.size=1,2 model.head_sizes=[8],[8,8]",
        "env=gym optimizer.lr=0.1,0.2 optimizer.eps=${optimizer.lr} optimizer.decay_steps=null,5",
    ],
)
def test_reused_configs_equal_composed_configs(arguments, expand_sweep):
    assert len(expand_sweep(arguments)) == 4


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("study: 1.10", ["1.10"]),
        ("study: 007", ["007"]),
        ("hydra: {sweeper: {params: {study: 1.10}}}", ["1.10"]),
        ("hydra: {sweeper: {params: {study: '1.10,1.20'}}}", ["1.10", "1.20"]),
    ],
)
def test_a_numeric_study_in_a_file_keeps_its_text(text, expected, expand_sweep):
    Path("experiment").mkdir()
    Path("experiment/custom.yaml").write_text(f"# @package _global_\n{text}")
    assert [job.run.path.parent.name for job in expand_sweep("--config-dir . experiment=custom")] == expected


def test_a_large_sweep_builds_each_network_once_and_prints_progress(monkeypatch, capsys):
    configs = []
    build_network = validation.build_network
    monkeypatch.setattr(validation, "build_network", lambda cfg, spec: configs.append(cfg) or build_network(cfg, spec))
    monkeypatch.setattr(callback, "_set_up_launch", stop_command)
    arguments = "train -m env=gym algo=a2c seed=range(5) optimizer.lr=0.1,0.2 model=mlp,lstm"
    assert call_cli(*arguments.split()) == "attnrl: stopped"
    assert sorted(cfg.model.name for cfg in configs) == ["lstm", "mlp"]
    assert "sweep: validating: 100%" in capsys.readouterr().out


def test_the_help_lists_the_selectable_groups(capsys):
    assert call_cli("train", "--help") == 0
    output = capsys.readouterr().out
    assert "algo: a2c, a3c, dqn, ppo, pqn\n" in output
    assert "callbacks: early_stopping" in output
    assert not any(name in output for name in ("schema", "by_algo", "shared"))
