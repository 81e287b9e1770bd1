"""The published runs under multirun/reference, with only the files that Git tracks."""

import shutil

import pytest
from support import TESTS_DIRECTORY, compose_settings, plan_run, run_cli

from attnrl.analysis.study import load_study
from attnrl.errors import UserError
from attnrl.inference.agent import TrainedAgent
from attnrl.training.resolution import resolve_config
from attnrl.training.validation import validate_config

REFERENCE_DIRECTORY = TESTS_DIRECTORY.parent / "multirun" / "reference"
IGNORE_UNTRACKED = shutil.ignore_patterns("checkpoints", "wandb", "pictures", "metrics.csv", "report", ".lock")


@pytest.mark.parametrize("study", ["ablation", "ling2020", "fukui", "chang2022"])
def test_each_study_has_a_valid_config(study):
    cfg = resolve_config(compose_settings(f"experiment=study_{study}"))
    validate_config(cfg, on_this_host=False)
    assert cfg.study == study


@pytest.mark.integration
def test_the_study_configs_match_the_published_runs():
    runs = [run for run in load_study([REFERENCE_DIRECTORY]).runs if run.seed == 1]
    assert runs
    for run in runs:
        plan = plan_run(run.directory, *run.directory.path.name.split(","))
        assert plan.is_finished
        # An additional seed would join the same variant.
        assert plan.inherited_values.keys() & run.variant_settings.keys() == set()


@pytest.mark.integration
def test_a_rerun_skips_finished_runs_and_reports_without_checkpoints(tmp_path):
    directory = shutil.copytree(
        REFERENCE_DIRECTORY / "ablation", tmp_path / "multirun/reference/ablation", ignore=IGNORE_UNTRACKED
    )
    process = run_cli(
        "train", "-m", "experiment=study_ablation", "seed=1", "env.id=Breakout", "attention=dam", cwd=tmp_path
    )
    assert "already finished" in process.stdout and "breakout" in (directory / "report/summary.csv").read_text().lower()
    with pytest.raises(UserError, match="no checkpoint"):
        TrainedAgent.load(next(directory.glob("attention=dam,*")))
