"""The examples, run as the manual shows them."""

import shutil

import pandas as pd
import pytest
from support import TESTS_DIRECTORY, run_cli

from attnrl.storage.checkpoints import load_last_checkpoint
from attnrl.storage.run_directory import find_runs

EXAMPLE_DIRECTORY = TESTS_DIRECTORY.parent / "examples" / "my_study"
MANUAL = "".join((TESTS_DIRECTORY.parent / "docs" / name).read_text() for name in ("extending.md", "training.md"))
NETWORK_COMMAND = "train -m --config-dir . env=wide_catch model=patches attention=uniform,sharp"
TRAINING_COMMAND = "train -m --config-dir . env=catch algo=a3c,awr attention=focused callbacks=best_score"
BASE_OVERRIDES = "logger=none", "eval.episodes=2"


@pytest.fixture
def study_directory(tmp_path):
    return shutil.copytree(EXAMPLE_DIRECTORY, tmp_path / "my study é", ignore=shutil.ignore_patterns("multirun"))


def test_the_manual_shows_the_examples_as_they_are():
    assert f"attnrl {NETWORK_COMMAND}" in MANUAL
    assert f"attnrl {TRAINING_COMMAND}" in MANUAL
    for file in {*EXAMPLE_DIRECTORY.glob("*.py"), *EXAMPLE_DIRECTORY.glob("*/*.yaml")} - {
        EXAMPLE_DIRECTORY / "wide_catch.py"
    }:
        assert file.read_text() in MANUAL, file


@pytest.mark.integration
def test_an_attention_an_encoder_and_an_environment_train_in_a_sweep(study_directory):
    run_cli(*NETWORK_COMMAND.split(), *BASE_OVERRIDES, "total_steps=960", "algo.workers=1", cwd=study_directory)
    sharp, uniform = find_runs([study_directory / "multirun"])
    assert [run.read_result()["status"] for run in (sharp, uniform)] == ["finished"] * 2
    assert sharp.read_config()["attention"]["options"] == {"temperature": 0.5}
    assert "attention_entropy_regions" in sharp.metrics_file.read_text()
    assert "over 3 " in run_cli("eval", sharp.path, "eval.episodes=3", cwd=study_directory).stdout


@pytest.mark.integration
def test_an_algorithm_a_loss_a_callback_and_a_core_train_resume_and_are_reported(study_directory):
    overrides = "model.memory=gru.GRUCore algo.rollout_steps=10 algo.envs_per_worker=4 logger.every_steps=80"
    # With worker processes, each of them imports the user's algorithm from the working directory.
    arguments = [
        *TRAINING_COMMAND.split(),
        *BASE_OVERRIDES,
        *overrides.split(),
        "algo.asynchronous=true",
        "algo.workers=1",
    ]
    for total_steps in (320, 480):
        output = run_cli(
            *arguments, f"total_steps={total_steps}", "hydra.launcher.n_jobs=1", cwd=study_directory
        ).stdout
    assert output.count("resuming at step 320") == 2
    a3c, awr = find_runs([study_directory / "multirun"])
    for run in (a3c, awr):
        metrics = pd.read_csv(run.metrics_file)
        checkpoint = load_last_checkpoint(run)
        best_score = pd.read_csv(run.episodes_file).score.max()
        assert checkpoint["callbacks"]["best_score"]["state"] == {"best_score": best_score}
        assert metrics.best_score.notna().any() and metrics.loss_map_entropy.notna().all()
        assert "core.cell.weight_hh" in checkpoint["network"]
        assert ("mean_weight" in metrics) == (run is awr)
    assert set(awr.read_result()["code"]) == {"awr", "focused", "sharp", "gru"}
    summary = (study_directory / "multirun/default/report/summary.csv").read_text()
    assert "awr focused" in summary and "a3c focused" in summary
    assert "over 3 " in run_cli("eval", awr.path, "eval.episodes=3", cwd=study_directory).stdout
