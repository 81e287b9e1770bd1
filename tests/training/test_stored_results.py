"""Stored results after a continuation, a change of encoding or file corruption, and the lookup of a command's run."""

import json
import shutil
from pathlib import Path

import pytest
from faulty_envs import schedule_fault
from lifecycle import RUN, assert_run_complete, call_cli, find_local_runs, get_train_arguments, train_tiny_run
from support import TESTS_DIRECTORY
from synthetic_runs import create_synthetic_run

import attnrl
from attnrl.analysis.study import load_study
from attnrl.errors import UserError
from attnrl.reporting.report import build_report
from attnrl.runtime.signals import SignalExit

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("working_directory")]

EQUIVALENT_ENCODINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "byte_order_mark": lambda text: text.encode("utf-8-sig"),
    "no_final_newline": lambda text: text.rstrip().encode(),
    "quoted": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()).encode(),
    "empty_rows": lambda text: (text + ",,,\n\n").encode(),
}
CORRUPTIONS = {
    "truncated": (lambda text: text[: len(text) // 2].encode(), "rows, and the run wrote 40"),
    "semicolons": (lambda text: text.replace(",", ";").encode(), "comma-separated"),
    "utf_16": (lambda text: text.encode("utf-16"), "UTF-8"),
}


def load_final_metrics(directory=".", total_steps=()):
    return {
        suite.total_steps: suite.runs[0].final_metrics for suite in load_study([Path(directory)], total_steps).suites
    }


def test_a_finished_result_is_kept_after_a_continuation(capsys):
    train_tiny_run(steps=200)
    metrics = load_final_metrics()
    schedule_fault("SIGTERM")
    with pytest.raises(SignalExit):
        train_tiny_run(steps=4000)
    assert load_final_metrics() == metrics
    rows = attnrl.load_results(".")
    assert rows.status.tolist() == ["finished", "interrupted"] and rows.score[0] == metrics[200]["score"]
    assert call_cli(*get_train_arguments("hydra.run.dir=run total_steps=200")) == 0
    assert "already finished at 200 steps" in capsys.readouterr().out
    train_tiny_run(steps=400)
    assert list(load_final_metrics()) == [400]
    assert load_final_metrics(total_steps=[200])[200] == metrics[200]


@pytest.mark.parametrize("encoding", EQUIVALENT_ENCODINGS)
def test_episodes_saved_by_a_spreadsheet_give_the_same_report_and_resume(encoding):
    text = train_tiny_run(steps=200).episodes_file.read_text()
    metrics = load_final_metrics()
    RUN.episodes_file.write_bytes(EQUIVALENT_ENCODINGS[encoding](text))
    assert load_final_metrics() == metrics
    assert_run_complete(train_tiny_run(), 400)
    assert RUN.episodes_file.read_text().startswith(text)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_episodes_are_named_and_not_overwritten(corruption):
    corrupt_text, cause = CORRUPTIONS[corruption]
    RUN.episodes_file.write_bytes(content := corrupt_text(train_tiny_run(steps=200).episodes_file.read_text()))
    [excluded_run] = load_study([Path()]).excluded_runs
    assert cause in excluded_run.reason
    with pytest.raises(UserError, match=cause):
        train_tiny_run()
    assert RUN.episodes_file.read_bytes() == content


def test_a_run_resumed_without_its_episodes_has_no_area():
    train_tiny_run(steps=200).episodes_file.unlink()
    train_tiny_run()
    assert {total_steps: list(metrics) for total_steps, metrics in load_final_metrics(total_steps=[200]).items()} == {
        200: ["score"],
        400: ["score"],
    }


def test_a_truncated_episode_log_is_detected_without_a_recorded_count():
    path = shutil.copytree(TESTS_DIRECTORY / "stored_runs" / "format-1-a3c-dam", Path("old")) / "episodes.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:100]))
    [excluded_run] = load_study([Path()]).excluded_runs
    assert "episodes.csv ends at step" in excluded_run.reason


@pytest.mark.parametrize(
    "fields",
    [{"total_steps": 0}, {"env_steps": "many"}, {"eval": None}, {"status": 1}, {"hardware": []}, {"parameters": None}],
)
def test_a_corrupt_run_or_a_link_loop_aborts_neither_report_nor_status(tmp_path, fields, capsys):
    create_synthetic_run(tmp_path / "study", "env=recall", 1, 1.0)
    path = create_synthetic_run(tmp_path / "study", "env=recall", 2, 1.0).path / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
    create_synthetic_run(tmp_path / "another study", "env=recall", 3, 1.0)
    for name, target in {"a": ".", "b": ".", "parent": ".."}.items():
        Path("study", name).symlink_to(target)
    study = build_report([Path("study")]).study
    assert (len(study.runs), [run.state for run in study.excluded_runs]) == (1, ["unreadable"])
    assert call_cli("status", "study") == 0
    assert len(capsys.readouterr().out.splitlines()) == 3


@pytest.mark.parametrize("mode", ["", "-m"])
def test_an_explicit_default_finds_the_same_run(mode, capsys):
    assert call_cli(*get_train_arguments(mode)) == 0
    assert call_cli(*get_train_arguments(mode, "model=mlp algo.gamma=0.99")) == 0
    assert "already finished" in capsys.readouterr().out
    assert len(find_local_runs()) == 1 and len(list(Path().glob("*/default/*/result.json"))) == 2
    assert call_cli(*get_train_arguments(mode, "model=lstm")) == 0
    assert len(find_local_runs()) == 2
    shutil.rmtree(next(run.path for run in find_local_runs() if run.read_config()["model"]["name"] == "mlp"))
    assert call_cli(*get_train_arguments(mode, "model=mlp algo.gamma=0.99")) == 0
    assert len(find_local_runs()) == 2


def test_a_study_named_like_a_number_keeps_its_name():
    assert call_cli(*get_train_arguments("study=1.10")) == 0
    assert [(run.path.parent.name, run.read_config()["study"]) for run in find_local_runs()] == [("1.10", "1.10")]


def test_an_interpolation_in_a_sweep_is_resolved_per_job():
    assert call_cli(*get_train_arguments("-m optimizer.lr=0.001,0.002 optimizer.eps=${optimizer.lr}")) == 0
    assert sorted(run.read_config()["optimizer"]["eps"] for run in find_local_runs()) == [0.001, 0.002]


@pytest.mark.parametrize("header", ["---\n", "\ufeff", "# A comment.\n---\n"])
def test_an_experiment_file_may_have_text_before_its_package(header):
    Path("experiment").mkdir()
    Path("experiment/custom.yaml").write_text(f"{header}# @package _global_\nseed: 4\n")
    assert call_cli(*get_train_arguments("experiment=custom --config-dir .")) == 0
    assert find_local_runs()[0].read_config()["seed"] == 4


def test_a_saved_config_trains_from_a_relative_path():
    train_tiny_run(steps=40)
    assert call_cli("train", "--config-path", "run", "--config-name", "config.yaml", "seed=2", "hydra.run.dir=new") == 0
    assert [run.read_config()["seed"] for run in find_local_runs()] == [2, 1]
