"""The conditions of `attnrl eval` as protocols, and the curves of `eval.every_steps`."""

from itertools import product

import numpy as np
import pytest
from synthetic_runs import add_synthetic_eval_curve, add_synthetic_evaluation, create_synthetic_run

from attnrl.analysis.comparison import compare_variants
from attnrl.analysis.curves import average_curves
from attnrl.analysis.results import load_results
from attnrl.analysis.study import load_study
from attnrl.analysis.suite_warnings import get_suite_warnings
from attnrl.reporting.appendix import create_evaluation_table

DAM = "attention=dam"
STICKY = {"sticky_actions": 0.25}


@pytest.fixture
def runs(tmp_path):
    """By variant and seed. The final score is 100 + seed for both variants."""
    return {
        (name, seed): create_synthetic_run(tmp_path, f"attention={name}", seed, 100.0 + seed, episode_count=10)
        for name, seed in product(["ff", "dam"], range(5))
    }


@pytest.fixture
def run(tmp_path):
    return create_synthetic_run(tmp_path, DAM, 1, 100.0, episode_count=10)


def evaluate_runs(runs, **fields):
    for (name, seed), run in runs.items():
        add_synthetic_evaluation(run, {"ff": 50, "dam": 90}[name] + seed, STICKY, **fields)


def compare_runs(directory):
    return compare_variants(load_study([directory]))


def get_outcomes(comparison):
    return [verdict.outcome for verdict in comparison.verdicts.values()]


def test_a_condition_has_its_own_scores_drops_and_verdict(tmp_path, runs):
    evaluate_runs(runs)
    training, sticky = compare_runs(tmp_path)
    assert sticky.suite.title == "Pong, 1,000,000 steps, evaluated with env.sticky_actions=0.25"
    assert training.suite.get_final_values("pong", "ff").tolist() == [100, 101, 102, 103, 104]
    assert sticky.suite.get_final_values("pong", "ff").tolist() == [50, 51, 52, 53, 54]
    assert sticky.suite.get_final_values("pong", "dam", "drop").tolist() == [10] * 5
    assert get_outcomes(training) == ["not distinguishable"] * 2
    assert get_outcomes(sticky) == ["better"]
    assert sticky.verdicts[("dam", "ff"), "score"].p_value == pytest.approx(2 / 252)  # the only test of its family
    assert not get_suite_warnings(sticky.suite)


def test_conditions_are_corrected_together_and_do_not_change_the_verdicts_of_training(tmp_path):
    scores = {(name, seed): 10.0 * rank + seed for rank, name in enumerate(["ff", "dam"]) for seed in range(5)}
    runs = {
        (name, seed): create_synthetic_run(tmp_path, f"attention={name}", seed, score, episode_count=10)
        for (name, seed), score in scores.items()
    }
    [expected] = compare_runs(tmp_path)
    for mode, (key, run) in product(range(1, 6), runs.items()):
        add_synthetic_evaluation(run, scores[key], {"mode": mode})
    training, *conditions = compare_runs(tmp_path)
    assert get_outcomes(training) == ["better"] * 2
    assert training.verdicts == expected.verdicts
    p_values = [comparison.verdicts[("dam", "ff"), "score"].p_value for comparison in conditions]
    assert p_values == pytest.approx([5 * 2 / 252] * 5)


@pytest.mark.parametrize(
    ("env_values", "expected"),
    [
        ({"id": "breakout"}, ["env.id=breakout"]),
        ({"mode": 1, "difficulty": 2}, ["env.difficulty=2 env.mode=1"]),
        ({"wrappers": [{"_target_": "a.B"}]}, ['env.wrappers=[{"_target_":"a.B"}]']),
        ({"crop_top": 20}, ["env.crop_top=20"]),
        ({"name": "label", "native_vector": False}, []),
    ],
)
def test_a_condition_is_what_differs_from_training(tmp_path, run, env_values, expected):
    add_synthetic_evaluation(run, 1.0, env_values)
    assert load_results(tmp_path, evaluations=True).condition.tolist() == expected


def test_a_deleted_option_is_a_condition(tmp_path):
    add_synthetic_evaluation(create_synthetic_run(tmp_path, "env=recall", 1, 1.0), 1.0, {"options": {}})
    assert load_results(tmp_path, evaluations=True).condition.tolist() == ["env.options.delay=null"]


def test_agents_from_different_environments_are_not_pooled_in_a_third(tmp_path):
    for score, env_id in enumerate(["pong", "boxing", "breakout"]):
        add_synthetic_evaluation(create_synthetic_run(tmp_path, DAM, 1, 9.0, env_id), score, {"id": "breakout"})
    _, transfer = compare_runs(tmp_path)
    scores = {env_id: transfer.suite.get_final_values(env_id, "dam").tolist() for env_id in transfer.suite.env_ids}
    assert scores == {"boxing": [1], "pong": [0]}
    assert not transfer.interquartile_means and not get_suite_warnings(transfer.suite)


def test_repeats_pool_the_episodes_of_each_seed_once(tmp_path, run):
    add_synthetic_evaluation(run, 999.0, STICKY, eval_values={"seed": 3}, code={"wrapper": "old"})
    add_synthetic_evaluation(run, 10.0, STICKY, episode_count=30)
    add_synthetic_evaluation(run, 10.0, STICKY, episode_count=30)
    add_synthetic_evaluation(run, 50.0, STICKY, episode_count=10, eval_values={"seed": 2})
    scores = [10] * 30 + [50] * 10
    [row] = load_results(tmp_path, evaluations=True).to_dict("records")
    expected = {"episodes": 40, "score": np.mean(scores), "score_std": np.std(scores), "drop": 80}
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert row["env.sticky_actions"] == 0.25


def test_other_weights_and_the_training_protocol_are_only_listed(tmp_path, run):
    add_synthetic_evaluation(run, 5.0, STICKY, env_steps=500)
    add_synthetic_evaluation(run, 7.0)
    [training] = compare_runs(tmp_path)
    assert training.suite.get_final_values("pong", "dam").tolist() == [100]
    assert [row[1:3] for row in create_evaluation_table(training.suite).rows] == [
        ["env.sticky_actions=0.25", "500"],
        ["as in training", "1,000,080"],
    ]
    assert "only with other weights" in get_suite_warnings(training.suite)[0]
    add_synthetic_evaluation(run, 60.0, STICKY)
    training, sticky = compare_runs(tmp_path)
    assert sticky.suite.get_final_values("pong", "dam").tolist() == [60]
    assert not get_suite_warnings(training.suite)


def test_an_evaluation_from_before_a_continuation_belongs_to_the_earlier_result(tmp_path, run):
    add_synthetic_evaluation(run, 60.0, STICKY)
    result = run.read_result()
    run.archive_result(result)
    run.write_result(result | {"total_steps": 2_000_000, "env_steps": 2_000_000})
    comparisons = compare_variants(load_study([tmp_path], [1_000_000]))
    suites = [(comparison.suite.total_steps, bool(comparison.suite.condition)) for comparison in comparisons]
    assert suites == [(1_000_000, False), (1_000_000, True), (2_000_000, False)]


def test_a_contrast_with_an_unevaluated_run_gets_no_verdict(tmp_path, runs):
    del runs["dam", 0]
    evaluate_runs(runs)
    _, sticky = compare_runs(tmp_path)
    assert get_outcomes(sticky) == ["no verdict (not all runs were evaluated)"]
    assert not sticky.effect_sizes
    assert sticky.suite.get_final_values("pong", "dam", "drop").tolist() == [10] * 4
    assert "Only 9 of 10 runs" in get_suite_warnings(sticky.suite)[0]


def test_a_partially_evaluated_environment_is_not_silently_omitted(tmp_path, runs):
    evaluate_runs(runs)
    boxing_run = create_synthetic_run(tmp_path, DAM, 0, 1.0, "boxing")
    create_synthetic_run(tmp_path, "attention=ff", 0, 1.0, "boxing")
    _, sticky = compare_runs(tmp_path)
    assert get_outcomes(sticky) == ["better"]
    assert "omits Boxing" in get_suite_warnings(sticky.suite)[0]
    add_synthetic_evaluation(boxing_run, 1.0, STICKY)
    _, sticky = compare_runs(tmp_path)
    assert get_outcomes(sticky) == ["no verdict (not all runs were evaluated)"]


def test_evaluations_with_different_code_get_no_verdict(tmp_path, runs):
    evaluate_runs(runs, code={"wrapper": "aaaa"})
    add_synthetic_evaluation(runs["dam", 0], 90.0, STICKY, code={"wrapper": "bbbb"})
    _, sticky = compare_runs(tmp_path)
    assert get_outcomes(sticky) == ["no verdict (the evaluations differ in code)"]
    assert "mix versions of wrapper" in get_suite_warnings(sticky.suite)[0]


@pytest.mark.parametrize("fields", [{"mean": float("nan")}, {"mean": "text"}, {"scores": []}, {"protocol": 1}])
def test_a_corrupt_evaluation_is_skipped_with_a_warning(tmp_path, run, caplog, fields):
    add_synthetic_evaluation(run, 1.0, STICKY, **fields)
    [training] = compare_runs(tmp_path)
    assert len(training.suite.runs) == 1 and "eval-1.json, which is corrupt" in caplog.text


def test_an_evaluation_curve_has_the_complete_rows_up_to_the_result(tmp_path, run):
    run.eval_curve_file.write_text("env_steps,mean,std,episodes\n100,1,0,5\n200,2.5,0,5\n2000000,9,0,5\n300,4")
    curve = load_results(tmp_path, curves=True, evaluations=True)
    assert curve[["variant", "env_steps", "score"]].to_numpy().tolist() == [["dam", 100, 1], ["dam", 200, 2.5]]


def test_a_corrupt_evaluation_curve_does_not_exclude_its_run(tmp_path, run, caplog):
    run.eval_curve_file.write_text("env_steps,mean\ntext,1\n")
    assert [run.eval_curve for run in load_study([tmp_path]).runs] == [{}]
    assert "eval_curve.csv, which is corrupt" in caplog.text


def test_evaluation_curves_with_different_intervals_are_averaged_at_the_common_steps(tmp_path, runs):
    add_synthetic_eval_curve(runs["dam", 0], [1, 2, 3, 4])
    add_synthetic_eval_curve(runs["dam", 1], [20, 40])
    curves = [run.eval_curve for run in load_study([tmp_path]).runs if run.eval_curve]
    steps, estimate = average_curves(curves, "env_steps", "score")
    assert (steps.tolist(), estimate.value.tolist()) == ([500_040, 1_000_080], [11, 22])
