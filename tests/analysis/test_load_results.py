"""`load_results`: runs and their curves as DataFrames."""

import json
import subprocess
import sys

import pytest
from synthetic_runs import create_synthetic_run, get_early_stop_fields

from attnrl.analysis.results import load_results
from attnrl.errors import UserError
from attnrl.storage.run_directory import RunDirectory

MLP = "env=recall total_steps=1000"


@pytest.fixture
def study_directory(tmp_path):
    evaluation = {"mean": 10.0, "std": 2.0, "means": {"seed": 0.5}}  # a metric with the name of a column
    create_synthetic_run(tmp_path / "1", MLP, 1, 10.0, eval=evaluation)
    create_synthetic_run(tmp_path / "2", f"{MLP} algo=ppo", 2, 20.0, **get_early_stop_fields(400))
    create_synthetic_run(tmp_path / "3", MLP, 3, 30.0, status="running", env_steps=200)  # no process holds its lock
    (create_synthetic_run(tmp_path / "4", MLP, 4, 40.0).path / "config.yaml").write_text("{")
    unstarted_run = RunDirectory(tmp_path / "5")
    with unstarted_run.acquire_lock():
        unstarted_run.write_result({"status": "failed", "error": "too little memory"})
    return tmp_path


def test_each_run_has_a_row(study_directory):
    runs = load_results(study_directory)
    assert runs.status.tolist() == ["finished", "finished", "interrupted", "unreadable", "failed"]
    expected = {
        "path": str(next(study_directory.glob("1/*"))),
        "variant": "a3c mlp",
        "env_id": "attnrl/Recall-v0",
        "seed": 1,
        "total_steps": 1000,
        "env_steps": 1080,
        "stopped_early": False,
        "score": 10,
        "score_std": 2,
        "area": pytest.approx(5.05),
        "parameters": 452_007,
        "steps_per_second": 2000,
        "metrics.seed": 0.5,
        "algo.name": "a3c",
        "model.head_sizes": "[128]",
    }
    assert runs.loc[0, list(expected)].to_dict() == expected
    assert runs.variant.dropna().tolist() == ["a3c mlp", "ppo mlp", "a3c mlp"]
    assert runs.score.dropna().to_dict() == {0: 10, 1: 20}
    assert runs.area.dropna().index.tolist() == [0]
    assert runs[runs.stopped_early].env_steps.tolist() == [400]
    assert "config.yaml" in runs.error[3] and runs.error[4] == "too little memory"


def test_missing_values_do_not_change_a_column_type(study_directory):
    expected = {
        "variant": "str",
        "seed": "Int64",
        "score": "float64",
        "algo.epochs": "Int64",
        "algo.max_grad_norm": "float64",
        "algo.asynchronous": "boolean",
        "model.name": "str",
    }
    assert load_results(study_directory).dtypes[list(expected)].astype(str).to_dict() == expected


def test_a_single_run_directory_loads(tmp_path):
    run = create_synthetic_run(tmp_path, MLP, 1, 1.0)
    assert load_results(str(run.path))[["path", "variant"]].to_numpy().tolist() == [[str(run.path), "mlp"]]


def test_each_curve_ends_at_the_last_step_of_its_run(study_directory):
    curves = load_results(study_directory, curves=True)
    assert curves.groupby("seed").env_steps.max().to_dict() == {1: 990, 2: 390, 3: 190}
    complete_curve = curves[curves.seed == 1]
    assert complete_curve.score.tolist() == pytest.approx([0.15 + 0.2 * index for index in range(50)])
    assert complete_curve.seconds.tolist() == pytest.approx((complete_curve.env_steps / 2000).tolist())


def test_runs_without_episodes_give_an_empty_table_of_curves(tmp_path):
    create_synthetic_run(tmp_path, MLP, 1, 1.0, episode_count=0)
    curves = load_results(tmp_path, curves=True)
    assert curves.empty and {"variant", "env_steps", "score"} < set(curves.columns)


@pytest.mark.parametrize(
    "fields",
    [{"env_steps": "text"}, {"eval": {"mean": 1, "std": []}}, {"code": 1}, {"parameters": 1e30}, {"format": 99}],
)
def test_a_corrupt_result_does_not_affect_other_rows(tmp_path, fields):
    create_synthetic_run(tmp_path / "a", MLP, 1, 1.0)
    path = create_synthetic_run(tmp_path / "b", MLP, 2, 2.0).path / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
    runs = load_results(tmp_path)
    assert len(runs) == 2
    assert runs.loc[0, ["status", "score", "parameters"]].tolist() == ["finished", 1, 452_007]


def test_a_directory_without_runs_is_an_error(tmp_path):
    with pytest.raises(UserError, match="no runs in"):
        load_results(tmp_path)


@pytest.mark.integration
def test_load_results_imports_neither_pytorch_nor_the_code_of_a_run(tmp_path):
    create_synthetic_run(tmp_path, MLP, 1, 1.0, config_values={"algo._target_": "custom.CustomConfig"})
    (tmp_path / "custom.py").touch()
    script = """
import sys
from attnrl.analysis.results import load_results
assert load_results(".").status.tolist() == ["finished"]
assert not {"custom", "torch", "lightning", "matplotlib", "hydra"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
