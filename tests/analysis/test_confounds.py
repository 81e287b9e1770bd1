"""A contrast whose variants differ in more than the treatment gets no verdict."""

from pathlib import Path

import gymnasium
import pytest
from gymnasium.envs.registration import EnvSpec
from lifecycle import call_cli, find_local_runs, get_train_arguments
from support import build_config
from synthetic_runs import create_synthetic_run

from attnrl.analysis.comparison import compare_variants
from attnrl.analysis.study import load_study
from attnrl.reporting.tables import create_difference_table
from attnrl.reporting.verdict_table import create_verdict_table
from attnrl.training.fingerprint import compute_fingerprint

pytestmark = pytest.mark.usefixtures("working_directory")

ENV_MODULE_TEMPLATE = """
import gymnasium
from attnrl.envs.tasks import Recall
from {name}_rewards import SCALE

gymnasium.register("{name}-v0", Recall)
"""


def create_env_module(name):
    """Write the env module `name`, and return the overrides that select it."""
    Path(f"{name}.py").write_text(ENV_MODULE_TEMPLATE.format(name=name))
    Path(f"{name}_rewards.py").write_text("SCALE = 1\n")
    return f"env=gym env.id={name}:{name}-v0"


def compare_with_control(directory, treatment_overrides, treatment_arguments):
    control_arguments = {"code": {"custom_env": "aaaa"}}
    for seed in range(6):
        create_synthetic_run(directory, "env=recall", seed, seed, **control_arguments)
        overrides = f"env=recall {treatment_overrides}"
        create_synthetic_run(directory, overrides, seed, 10 + seed, **control_arguments | treatment_arguments)
    [comparison] = compare_variants(load_study([directory]), None)
    return comparison


@pytest.mark.parametrize(
    ("arguments", "confound"),
    [
        ({"code": {"custom_env": "bbbb"}}, "code"),
        ({"config_values": {"precision": "bf16"}}, "precision"),
        ({"config_values": {"algo.workers": 4}}, "algo.workers"),
    ],
)
def test_a_confounded_contrast_gets_no_verdict(tmp_path, arguments, confound):
    comparison = compare_with_control(tmp_path, "model=lstm", arguments)
    text = create_verdict_table(comparison).to_markdown()
    assert f"no verdict (treatment and control differ in {confound})" in text and "better" not in text
    assert not create_difference_table(comparison).rows and not comparison.improvement_probabilities


@pytest.mark.parametrize(
    ("overrides", "arguments"),
    [
        ("model=lstm", {"code": {"custom_env": "aaaa", "custom_encoder": "cccc"}}),
        ("precision=bf16", {}),
        ("algo.workers=8", {}),
        ("algo=ppo", {}),
        ("algo=pqn", {}),
    ],
)
def test_the_treatment_itself_is_no_confound(tmp_path, overrides, arguments):
    comparison = compare_with_control(tmp_path, overrides, arguments)
    assert [verdict.is_significant for verdict in comparison.verdicts.values()] == [True, True]


def test_the_fingerprint_follows_imports_and_ignores_comments():
    cfg = build_config(create_env_module("followed"))
    fingerprint = compute_fingerprint(cfg)
    assert list(fingerprint) == ["followed", "followed_rewards"]
    Path("followed_rewards.py").write_bytes(b"# A comment.\r\nSCALE  =  1\r\n")
    assert compute_fingerprint(cfg) == fingerprint
    Path("followed_rewards.py").write_text("SCALE = 2\n")
    assert compute_fingerprint(cfg).items() & fingerprint.items() == {("followed", fingerprint["followed"])}


@pytest.mark.integration
def test_a_resume_on_edited_code_warns_and_records_both_versions(caplog):
    env_overrides = create_env_module("edited")
    assert call_cli(*get_train_arguments(env_overrides, "total_steps=40")) == 0
    [run] = find_local_runs()
    first_digest = run.read_result()["code"]["edited_rewards"]
    Path("edited_rewards.py").write_text("SCALE = 2\n")
    assert call_cli(*get_train_arguments(env_overrides, "total_steps=80")) == 0
    assert "The code of edited_rewards has changed" in caplog.text
    assert run.read_result()["code"]["edited_rewards"].startswith(f"{first_digest}+")


def test_an_env_that_a_script_registers_has_a_fingerprint(monkeypatch):
    Path("imported_env.py").write_text("from attnrl.envs.tasks import Recall\n\nclass Imported(Recall): ...\n")
    monkeypatch.setitem(gymnasium.registry, "Imported-v0", EnvSpec("Imported-v0", "imported_env:Imported"))
    assert list(compute_fingerprint(build_config("env=gym env.id=Imported-v0"))) == ["imported_env"]
    assert compute_fingerprint(build_config("env=gym")) == {}
