"""Run directories of earlier releases must remain fully readable. Never rewrite them: add a migration."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import support
from support import BASE_OVERRIDES, TESTS_DIRECTORY, plan_run, train_run

import attnrl
from attnrl.analysis.study import load_study
from attnrl.storage import checkpoints
from attnrl.storage.run_directory import RunDirectory

STORED_RUNS_DIRECTORY = TESTS_DIRECTORY / "stored_runs"
# For each run directory: the overrides that created it, and the expected result of `compute_logits`.
RECORDED_RUNS = json.loads((STORED_RUNS_DIRECTORY / "recorded.json").read_text())


def compute_logits(run):
    agent = attnrl.load(run)
    ramp = np.arange(np.prod(agent.spec.shape)).reshape(agent.spec.shape)
    return [agent.act((ramp * step + 1) % 200).logits for step in range(4)][-1].tolist()


@pytest.mark.parametrize("name", RECORDED_RUNS)
def test_the_agent_computes_the_recorded_logits(name):
    assert compute_logits(STORED_RUNS_DIRECTORY / name) == pytest.approx(
        RECORDED_RUNS[name]["logits"], rel=1e-3, abs=1e-5
    )


@pytest.mark.integration
@pytest.mark.parametrize("name", RECORDED_RUNS)
def test_the_same_command_skips_the_run_and_higher_total_steps_continue_it(name, tmp_path):
    overrides = RECORDED_RUNS[name]["overrides"]
    run = RunDirectory(shutil.copytree(STORED_RUNS_DIRECTORY / name, tmp_path / name))
    stored_result = run.read_result()
    rows = run.episodes_file.read_text()
    assert plan_run(run, overrides).is_finished
    result = train_run(run.path, overrides, f"total_steps={stored_result['env_steps'] + 320}").read_result()
    assert result["status"] == "finished" and result["id"] == stored_result["id"]
    assert result["updates"] - stored_result["updates"] == RECORDED_RUNS[name]["updates_in_320_steps"]
    assert run.episodes_file.read_text().startswith(rows)
    assert pd.read_csv(run.metrics_file).env_steps.diff().min() > 0
    assert checkpoints.load_last_checkpoint(run)["env_steps"] == stored_result["env_steps"] + 320


def test_a_study_includes_every_stored_run():
    study = load_study([STORED_RUNS_DIRECTORY])
    assert len(study.runs) == len(RECORDED_RUNS) and not study.excluded_runs
    assert all("area" in run.final_metrics for run in study.runs)


@pytest.mark.integration
def test_an_old_run_keeps_its_hyperparameters_and_a_new_run_in_its_study_gets_the_defaults(tmp_path):
    overrides = "env.id=Pong algo=a2c algo.envs_per_worker=1 eval.max_steps=2 logger.picture_every_steps=null"
    old_values = "attention.pooling_width=1 attention.weight_floor=0 attention.rescale_regions=false"
    old_run = train_run(tmp_path / "study" / "0", overrides, old_values, "optimizer.lr=1.5e-3 total_steps=20")
    old_config = old_run.read_config()
    stored = old_run.read_config()
    for key in ("pooling_width", "weight_floor", "rescale_regions"):
        del stored["attention"][key]
    old_run.write_config(stored)

    sweep = "-m hydra/launcher=basic hydra.sweep.dir=study hydra.sweep.subdir=${hydra.job.num}"
    stderr = support.run_cli(
        "train", *f"{sweep} {overrides} total_steps=40 seed=1,2".split(), *BASE_OVERRIDES, cwd=tmp_path
    ).stderr
    assert old_run.read_config() == old_config | {"total_steps": 40}
    assert RunDirectory(tmp_path / "study" / "1").read_config() == asdict(
        support.build_config(overrides, *BASE_OVERRIDES, "seed=2 total_steps=40")
    )
    assert "optimizer.lr=0.0015 from its config.yaml" in stderr
    (suite,) = load_study([tmp_path / "study"]).suites
    assert len(suite.variants) == 2
