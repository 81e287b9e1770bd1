import runpy

import numpy as np
import pytest
from scipy import stats
from support import TESTS_DIRECTORY

from attnrl.analysis.effect_size import estimate_effect_size, to_standardized_difference

SIMULATION = runpy.run_path(str(TESTS_DIRECTORY.parent / "benchmarks" / "effect_coverage.py"))


def test_value_is_the_mean_of_scipys_u_statistics():
    rng = np.random.default_rng(0)
    treatment = {"a": rng.integers(5, size=4), "b": rng.normal(size=9) - 100, "unmatched": [1.0]}
    control = {"b": rng.normal(size=3) - 100, "a": rng.integers(5, size=7)}
    expected = [
        stats.mannwhitneyu(treatment[key], control[key]).statistic / len(treatment[key]) / len(control[key])
        for key in control
    ]
    value, low, high = estimate_effect_size(treatment, control)
    assert value == pytest.approx(np.mean(expected))
    assert 0 < low < value < high < 1
    assert estimate_effect_size(control, treatment) == pytest.approx((1 - value, 1 - high, 1 - low))


def test_three_separated_seeds_do_not_exclude_no_effect():
    value, low, high = estimate_effect_size({"a": [4, 5, 6]}, {"a": [1, 2, 3]})
    assert (value, high) == (1, 1)
    assert low < 0.5


@pytest.mark.parametrize("seed_count", [3, 10, 50])
def test_interval_at_a_ceiling_allows_for_failures_that_were_not_sampled(seed_count):
    scores = {"a": [500.0] * seed_count}
    value, low, high = estimate_effect_size(scores, scores)
    max_failure_rate = 1 - 0.025 ** (1 / seed_count)
    assert value == 0.5
    assert max_failure_rate / 2 < high - 0.5 < max_failure_rate
    assert low == pytest.approx(1 - high)


def test_too_few_runs_give_no_interval():
    assert estimate_effect_size({"a": [2, 3]}, {"a": [0, 1, 2]}) == pytest.approx(
        (11 / 12, np.nan, np.nan), nan_ok=True
    )
    assert np.isnan(estimate_effect_size({"a": [1], "b": []}, {"b": [1]})).all()


def test_standardized_difference_inverts_the_probability_for_normal_scores():
    assert to_standardized_difference(SIMULATION["compute_true_effect"]("normal", 1.5)) == pytest.approx(1.5, 1e-3)


@pytest.mark.parametrize("distribution", SIMULATION["DISTRIBUTIONS"])
@pytest.mark.parametrize(("seed_count", "env_count"), [(3, 1), (3, 10), (5, 3), (20, 1)])
def test_coverage(distribution, seed_count, env_count):
    coverages = [
        SIMULATION["simulate_intervals"](distribution, shifts, seed_count=seed_count, study_count=500)[0]
        for shifts in SIMULATION["list_shifts"](env_count)
    ]
    assert min(coverages) >= SIMULATION["MIN_COVERAGE"]
    assert np.mean(coverages) >= 0.95


def test_interval_is_nearly_as_narrow_as_the_sampling_error_allows():
    _, width = SIMULATION["simulate_intervals"]("normal", np.zeros(3), seed_count=20, study_count=500)
    standard_error = np.sqrt(41 / (12 * 20 * 20) / 3)
    assert width < 1.1 * 2 * 1.96 * standard_error
