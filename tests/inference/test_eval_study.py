"""`attnrl eval` on several runs."""

import json
import os
import shutil
import signal
from pathlib import Path
from statistics import fmean, stdev

import pytest
import support
from faulty_envs import schedule_fault
from lifecycle import call_cli, launch_cli, terminate_and_wait, wait_until

from attnrl.storage.run_directory import RunDirectory

pytestmark = pytest.mark.integration

RUN_NAMES = [f"model={model},seed={seed}" for model in ("lstm", "mlp") for seed in (1, 2)]


@pytest.fixture(scope="module")
def trained_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    for name in RUN_NAMES:
        overrides = "env=gym env.id=faulty_envs:Faulty-v0 algo=a2c model.centre_inputs=false total_steps=1"
        support.train_run(directory / name, overrides, *name.split(","))
    return directory


@pytest.fixture
def study(trained_study, working_directory):
    shutil.copytree(trained_study, "study")
    return Path("study")


def read_evaluations(study):
    return {path.parents[1].name: json.loads(path.read_text()) for path in study.glob("*/evaluations/eval-*.json")}


def get_fault_override():
    return f"env.options.fault_directory={Path('faults').absolute()}"


def test_a_study_prints_means_over_seeds_and_is_evaluated_once(study, capsys):
    assert call_cli("eval", "study", "eval.episodes=9", f"study/{RUN_NAMES[0]}", "--jobs", "2") == 0
    evaluations = read_evaluations(study)
    lines = capsys.readouterr().out.splitlines()
    assert sorted(evaluations) == RUN_NAMES
    for model in ("lstm", "mlp"):
        means = [evaluations[f"model={model},seed={seed}"]["mean"] for seed in (1, 2)]
        (row,) = (line.replace("−", "-").split() for line in lines if f"  {model}  " in line)
        assert row[2] == "2"
        assert (float(row[-3]), float(row[-1])) == pytest.approx((fmean(means), stdev(means)), abs=0.006)

    assert call_cli("eval", "study", "eval.episodes=9") == 0
    assert capsys.readouterr().out.count("already in eval-1.json") == len(RUN_NAMES)
    shutil.rmtree(study / RUN_NAMES[0] / "evaluations")
    assert call_cli("eval", f"study/{RUN_NAMES[0]}", "eval.episodes=9") == 0  # in this process
    assert read_evaluations(study) == evaluations


def test_failed_runs_do_not_lose_the_others(study, capsys):
    schedule_fault("kill", at_step=1, function_name="evaluate_network")
    schedule_fault("raise", at_step=2, function_name="evaluate_network")
    assert "2 of 4 evaluations failed" in call_cli("eval", "study", get_fault_override(), "--jobs", "1")
    output = capsys.readouterr().out
    assert "failed: Its process ended with signal 9" in output
    assert "failed: RuntimeError: injected fault" in output
    assert sorted(read_evaluations(study)) == RUN_NAMES[2:]

    assert call_cli("eval", "study", get_fault_override()) == 0
    assert capsys.readouterr().out.count("already in") == 2


def test_an_unfinished_run_is_skipped_and_a_corrupt_one_is_reported(study, capsys):
    unfinished = RunDirectory(study / RUN_NAMES[1])
    unfinished.write_result(unfinished.read_result() | {"status": "interrupted"})
    for path in (study / RUN_NAMES[0]).glob("checkpoints/*.ckpt"):
        path.write_text("")
    assert "1 of 3 evaluations failed" in call_cli("eval", "study")
    output = capsys.readouterr().out
    assert f"{RUN_NAMES[1]}: skipped: its state is interrupted" in output
    assert "is corrupt" in output
    assert sorted(read_evaluations(study)) == RUN_NAMES[2:]


def test_faithfulness_skips_runs_without_a_map(study, capsys):
    assert "None of the 4 runs" in call_cli("eval", "study", "--faithfulness")
    assert capsys.readouterr().out.count("skipped: it has no attention map") == len(RUN_NAMES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("study eval.episode=3", "Did you mean episodes"),
        ("study study/seed=9", "study/seed=9 does not exist"),
        ("eval.episodes=3", "Name a run directory"),
        ("study --jobs 0", "at least 1"),
        ("study --map regions", "Add --faithfulness"),
    ],
)
def test_invalid_arguments_are_reported_once(study, capsys, arguments, message):
    assert message in call_cli("eval", *arguments.split())
    assert capsys.readouterr().out == ""


def test_ctrl_c_keeps_finished_evaluations_and_leaves_no_process(study):
    schedule_fault("hang", at_step=1, function_name="evaluate_network")
    with launch_cli(["eval", "study", get_fault_override(), "--jobs", "2"]) as process:
        wait_until(lambda: "[3/4]" in Path("output.txt").read_text())
        assert terminate_and_wait(process, lambda: os.killpg(process.pid, signal.SIGINT)) == 130
    assert len(read_evaluations(study)) == 3
    assert "Traceback" not in Path("output.txt").read_text()
