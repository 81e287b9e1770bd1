"""The verdict table, and the published scores beside a study's own."""

import pytest
import yaml
from support import TESTS_DIRECTORY, compose_settings
from synthetic_runs import create_synthetic_run

from attnrl.analysis.comparison import compare_variants
from attnrl.analysis.effect_size import estimate_effect_size
from attnrl.analysis.references import get_human_scores
from attnrl.analysis.study import load_study
from attnrl.envs.atari_ids import parse_atari_id
from attnrl.reporting.formats import format_count
from attnrl.reporting.tables import create_metric_tables
from attnrl.reporting.verdict_table import create_verdict_table, describe_contrast


def compare_with_gain(directory, gain, seed_count=10, **treatment_fields):
    for seed in range(seed_count):
        create_synthetic_run(directory, "attention=ff", seed, seed, episode_count=10)
        create_synthetic_run(directory, "attention=dam", seed, seed + gain, episode_count=10, **treatment_fields)
    [comparison] = compare_variants(load_study([directory]))
    table = create_verdict_table(comparison)
    return comparison, dict(zip(table.columns, *table.rows, strict=True))


def test_a_contrast_without_a_verdict_states_the_gain_that_is_ruled_out(tmp_path):
    comparison, row = compare_with_gain(tmp_path, 0, parameters=1_234_567)
    size = estimate_effect_size({"pong": range(10)}, {"pong": range(10)})
    assert row["Effect size"] == f"50% [{size.low:.0%}, {size.high:.0%}]"
    assert row["Gain ruled out"].startswith(f"above {size.high:.0%} (")
    assert (row["Parameters"], row["FLOPs"]) == ("1.23M / 452k", "18.7M / 18.7M")
    verdicts, details = describe_contrast(comparison, *comparison.contrasts)
    assert "final score not distinguishable" in verdicts
    assert all(row[name] in details for name in ("Effect size", "Gain ruled out", "Parameters", "FLOPs"))


def test_a_significant_contrast_has_only_an_effect_size(tmp_path):
    _, row = compare_with_gain(tmp_path, 20, flops=None)
    assert row["Effect size"].startswith("100% [") and "Gain ruled out" not in row
    assert row["FLOPs"] == "– / 18.7M"


@pytest.mark.parametrize(("seed_count", "expected"), [(2, None), (3, "none")])
def test_few_separated_seeds_rule_out_no_gain(tmp_path, seed_count, expected):
    _, row = compare_with_gain(tmp_path, 20, seed_count)
    assert row["Final score"].startswith("too few seeds") and row.get("Gain ruled out") == expected


@pytest.mark.parametrize(("count", "expected"), [(7, "7"), (999_600, "1M"), (45_210, "45.2k"), (2e9, "2G")])
def test_a_count_has_three_significant_digits(count, expected):
    assert format_count(count) == expected


def get_baseline_rows(directory, env_id, config_values):
    create_synthetic_run(directory, "attention=dam", 1, 100.0, env_id, episode_count=0, config_values=config_values)
    [table] = create_metric_tables(load_study([directory]).suites[0], "score")
    return {name: values for name, *values in table.rows if " seed" in name}


@pytest.mark.parametrize(
    ("config_values", "expected_sources"),
    [
        ({}, {"DQN Zoo"}),
        ({"env.sticky_actions": 0.25, "env.noop_max": 0}, {"Dopamine"}),
        ({"env.fire_on_reset": True}, {"SB3"}),
        ({"env.fire_on_reset": True, "total_steps": 10_000_000}, {"SB3", "CleanRL"}),
        ({"eval.episodes": 5, "env.frame_stack": 1}, {"DQN Zoo"}),
        ({"total_steps": 1_500_000}, set()),
        ({"env.sticky_actions": 0.1}, set()),
        ({"env.mode": 1}, set()),
        ({"env.full_action_space": True}, set()),
        ({"env.wrappers": [{"_target_": "a.B"}]}, set()),
        ({"eval.max_steps": 3_000}, set()),
    ],
)
def test_published_baselines_need_the_same_steps_and_protocol(tmp_path, config_values, expected_sources):
    names = get_baseline_rows(tmp_path, "breakout", config_values)
    assert {name.partition("(")[2].partition(")")[0] for name in names} == expected_sources


def test_a_baseline_has_its_published_score(tmp_path):
    assert get_baseline_rows(tmp_path, "amidar", {})["Rainbow (DQN Zoo), 5 seeds"] == ["1,000,000", "208.2"]


def test_each_atari5_game_has_a_human_score_and_baselines(tmp_path):
    experiment = yaml.safe_load((TESTS_DIRECTORY.parent / "conf/experiment/atari5.yaml").read_bytes())
    env_ids = [parse_atari_id(name).rom for name in experiment["hydra"]["sweeper"]["params"]["env.id"].split(",")]
    assert env_ids == ["battle_zone", "double_dunk", "name_this_game", "phoenix", "qbert"]
    values = {"total_steps": compose_settings("experiment=atari5")["total_steps"]}
    for env_id in env_ids:
        assert env_id in get_human_scores() and get_baseline_rows(tmp_path / env_id, env_id, values)
