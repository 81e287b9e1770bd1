"""Which runs a report compares, with which contrasts, curves and warnings."""

from functools import partial

import numpy as np
import pytest
from synthetic_runs import create_synthetic_run, get_early_stop_fields

from attnrl.analysis.comparison import compare_variants
from attnrl.analysis.curves import compute_curves, read_episodes
from attnrl.analysis.study import load_study
from attnrl.analysis.suite_warnings import get_suite_warnings
from attnrl.errors import UserError
from attnrl.storage.run_directory import RunDirectory
from attnrl.training.failures import record_failure

DAM = "attention=dam"
FF = "attention=ff"


@pytest.fixture
def add_run(tmp_path):
    return partial(create_synthetic_run, tmp_path)


def test_different_protocols_are_never_pooled(tmp_path, add_run):
    add_run(DAM, 1, 1.0)
    add_run(DAM, 2, 1.0, config_values={"study": "other", "eval.seed": 5})
    for key, value in {"total_steps": 5_000, "env.sticky_actions": 0.25, "eval.episodes": 5}.items():
        add_run(DAM, 3, 9.0, config_values={key: value})
    for hide_velocity in False, True:
        add_run("env=mountain_car", 1, 9.0, config_values={"env.options": {"hide_velocity": hide_velocity}})
    study = load_study([tmp_path])
    assert sorted(len(suite.runs) for suite in study.suites) == [1, 1, 1, 1, 1, 2]
    assert len({suite.title for suite in study.suites}) == 6
    assert {run.variant for run in study.runs} == {"dam", "mlp"}


def test_an_atari_config_without_fire_on_reset_has_the_protocol_with_fire(tmp_path, add_run):
    add_run(DAM, 1, 1.0)
    add_run(DAM, 2, 1.0, config_values={"env.fire_on_reset": True})
    old_run = add_run(DAM, 3, 1.0)
    config = old_run.read_config()
    del config["env"]["fire_on_reset"]
    old_run.write_config(config)
    assert {suite.title: [run.seed for run in suite.runs] for suite in load_study([tmp_path]).suites} == {
        "Pong, 1,000,000 steps": [1],
        "Pong, 1,000,000 steps (env.fire_on_reset=true)": [2, 3],
    }


def test_only_finished_runs_count_and_each_only_once(tmp_path, add_run):
    add_run(DAM, 1, 10.0)
    create_synthetic_run(tmp_path / "z", DAM, 1, 99.0)
    add_run(DAM, 2, 99.0, status="failed", error="ValueError: injected")
    add_run(DAM, 3, 99.0, status="running")  # killed: no process holds its lock
    (add_run(DAM, 4, 99.0).path / "result.json").write_text("{")
    add_run(DAM, 5, 99.0).episodes_file.write_text("env_steps,seconds,score\ntext,,\n")
    add_run(DAM, 6, float("nan"))
    with add_run(DAM, 7, 99.0, status="running").acquire_lock():
        study = load_study([tmp_path, tmp_path / "z"])
    assert study.suites[0].get_final_values("pong", "dam").tolist() == [10]
    states = {int(run.name[-1]): run.state for run in study.excluded_runs}
    expected = ["duplicate", "failed", "interrupted", "unreadable", "unreadable", "failed", "running"]
    assert states == dict(enumerate(expected, 1))
    assert any("injected" in run.reason for run in study.excluded_runs)


def test_a_complete_run_is_preferred_to_a_duplicate_that_stopped_early(tmp_path):
    create_synthetic_run(tmp_path / "a", DAM, 1, 1.0, **get_early_stop_fields(400_000))
    create_synthetic_run(tmp_path / "b", DAM, 1, 2.0)
    study = load_study([tmp_path])
    assert [run.final_metrics["score"] for run in study.runs] == [2]
    assert [run.state for run in study.excluded_runs] == ["duplicate"]


def test_a_job_that_failed_before_its_start_is_listed(tmp_path):
    run = RunDirectory(tmp_path / "job")
    with pytest.raises(UserError), run.acquire_lock(), record_failure(run):
        raise UserError("too little memory")
    assert load_study([tmp_path]).excluded_runs == [("job", "failed", "at its start: too little memory")]


def test_a_change_of_hardware_gives_warnings_and_no_variant(tmp_path, add_run):
    add_run(DAM, 1, 1.0, config_values={"precision": "bf16"})
    add_run(DAM, 2, 1.0, config_values={"precision": "fp32"}, hardware={"cpu": "another"})
    [suite] = load_study([tmp_path]).suites
    precision_warning, hardware_warning = get_suite_warnings(suite)
    assert list(suite.variants) == ["dam"]
    assert "precision = bf16 and fp32" in precision_warning
    assert "2 hardware configurations" in hardware_warning


@pytest.mark.parametrize(("total_steps", "has_warning"), [(20_000, True), (200_000, False)])
def test_a_curve_from_few_episodes_gives_a_warning(tmp_path, add_run, total_steps, has_warning):
    add_run(f"algo.workers=2 total_steps={total_steps}", 1, 1.0, eval={"mean": 1.0, "lengths": [900] * 30})
    warnings = get_suite_warnings(load_study([tmp_path]).suites[0])
    assert any("Short episodes end first" in warning for warning in warnings) == has_warning


def test_one_correction_covers_all_suites(tmp_path, add_run):
    def add_suite(total_steps):
        for seed in range(5):
            add_run(FF, seed, 1.0 + seed, config_values={"total_steps": total_steps})
            add_run(DAM, seed, 11.0 + seed, config_values={"total_steps": total_steps})
        return compare_variants(load_study([tmp_path]), None)[0].verdicts.values()

    assert [verdict.p_value for verdict in add_suite(1_000)] == pytest.approx([2 * 2 / 252] * 2)
    assert [verdict.p_value for verdict in add_suite(2_000)] == pytest.approx([4 * 2 / 252] * 2)


def test_the_q_fluctuation_is_the_mean_change_in_the_second_half(tmp_path, add_run):
    run = add_run("env=recall algo=dqn total_steps=500", 1, 1.0)
    rows = (f"{10 * index},{index},1,10,{3 * (index % 2) if index > 25 else 100 * index}\n" for index in range(1, 51))
    run.episodes_file.write_text("env_steps,seconds,score,length,mean_q\n" + "".join(rows))
    assert load_study([tmp_path]).runs[0].final_metrics["q_swing"] == 3


def test_a_curve_weights_steps_and_not_episodes(tmp_path):
    short_episodes = "".join(f"{step},{step / 10},0,1\n" for step in range(1, 501))
    long_episodes = "".join(f"{step},{step / 10},10,40\n" for step in [*range(520, 1_000, 40), 1_030])
    path = tmp_path / "episodes.csv"
    path.write_text("env_steps,seconds,score,length\n" + short_episodes + long_episodes)
    curves = compute_curves(read_episodes(path, 2_000), total_steps=1_000, env_steps=2_000)
    assert curves["score"].tolist() == [0] * 25 + [10] * 25
    np.testing.assert_allclose(curves["seconds"], curves["env_steps"] / 10)


@pytest.mark.parametrize(("env_steps", "expected_end"), [(400_000, 390_000), (405_000, 405_000), (10_000, 10_000)])
def test_a_run_that_stopped_early_has_a_shorter_curve_and_no_area(tmp_path, add_run, env_steps, expected_end):
    add_run(DAM, 1, 100.0, **get_early_stop_fields(env_steps))
    [run] = load_study([tmp_path]).runs
    assert run.final_metrics == {"score": 100}
    assert run.curves["env_steps"][-1] == expected_end
    assert run.curves["score"][-1] == pytest.approx(env_steps / 10_000, abs=1.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env_steps,seconds,score,length\n5,1,2,5\n10,2,,5\n", "line 3 has no value for score"),
        ("env_steps,seconds,Score,length\n5,1,2,5\n", "has no column score"),
        ("env_steps,seconds,score,length\n5,1,#DIV/0!,5\n", "line 2 has '#DIV/0!' for score"),
    ],
)
def test_an_edited_episode_log_is_rejected_with_the_cause(tmp_path, text, message):
    (path := tmp_path / "episodes.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_episodes(path, 10)
