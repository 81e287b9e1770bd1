"""The report's statistics against naive reference implementations."""

import math
import runpy
from itertools import combinations, product
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import TESTS_DIRECTORY

from attnrl.analysis import statistics
from attnrl.analysis.verdicts import SIGNIFICANCE_LEVEL, run_hypothesis_tests

SIMULATION = runpy.run_path(str(TESTS_DIRECTORY.parent / "benchmarks" / "false_verdicts.py"))
TIED_SCORES = st.lists(st.integers(0, 4), min_size=1, max_size=3).map(np.array)


def compute_u_statistic(treatment, control):
    return sum((first > second) + (first == second) / 2 for first in treatment for second in control)


def compute_reference_iqm(strata):
    """Runs are repeated until all strata have the same size, and a quarter of the runs can be trimmed exactly."""
    run_count = sum(map(len, strata))
    stratum_size = math.lcm(run_count, *map(len, strata))
    sorted_scores = np.sort(np.concatenate([np.repeat(scores, stratum_size // len(scores)) for scores in strata]))
    trim_count = len(sorted_scores) // run_count * (run_count // 4)
    return sorted_scores[trim_count:-trim_count].mean()


def compute_reference_fraction_above_one(strata):
    return fmean(fmean(score > 1 for score in scores) for scores in strata)


def estimate_fraction_above_one(strata):
    return [values[1] for values in statistics.estimate_performance_profile(strata, np.array([0, 1, 2]))]


@pytest.mark.parametrize(
    ("estimate_statistic", "compute_reference"),
    [
        (statistics.estimate_interquartile_mean, compute_reference_iqm),
        (estimate_fraction_above_one, compute_reference_fraction_above_one),
    ],
)
def test_estimates_and_intervals_match_a_naive_stratified_bootstrap(estimate_statistic, compute_reference):
    rng = np.random.default_rng(1)
    strata = [rng.normal(mean, 1, seed_count).round(1) for mean, seed_count in [(1, 7), (3, 5), (0.5, 8), (2.5, 6)]]
    resampled = [
        compute_reference([rng.choice(scores, len(scores)).tolist() for scores in strata]) for _ in range(2_000)
    ]
    value, *interval = estimate_statistic(strata)
    expected = np.percentile(resampled, [2.5, 97.5])
    assert value == pytest.approx(compute_reference(strata))
    assert interval == pytest.approx(expected, abs=0.08 * np.ptp(expected))


def test_two_seeds_give_a_value_but_no_interval():
    value, low, high = statistics.estimate_interquartile_mean([np.array([1.0, 3.0])])
    assert value == 2 and np.isnan(low) and np.isnan(high)


@given(st.lists(st.tuples(TIED_SCORES, TIED_SCORES), min_size=1, max_size=2))
def test_the_rank_sum_test_matches_an_exhaustive_permutation_test(pairs):
    def enumerate_u_statistics(treatment, control):
        pooled = np.concatenate([treatment, control])
        assignments = combinations(range(len(pooled)), len(treatment))
        return [compute_u_statistic(pooled[list(indices)], np.delete(pooled, indices)) for indices in assignments]

    totals = np.array([sum(values) for values in product(*(enumerate_u_statistics(*pair) for pair in pairs))])
    observed = sum(compute_u_statistic(*pair) for pair in pairs)
    expected = min(1, 2 * min((totals <= observed).mean(), (totals >= observed).mean()))
    result = statistics.run_rank_sum_test(*zip(*pairs, strict=True))
    assert result.p_value == pytest.approx(expected)
    assert result.p_value > 0.5 or result.is_treatment_higher == (observed > totals.mean())


@pytest.mark.parametrize("seed_count", [10, 80])
def test_the_rank_sum_test_on_one_stratum_is_the_mann_whitney_test(seed_count):
    treatment, control = np.random.default_rng(0).normal([[0.4], [0]], size=(2, seed_count))
    expected = stats.mannwhitneyu(treatment, control, method="exact").pvalue
    assert statistics.run_rank_sum_test([treatment], [control]).p_value == pytest.approx(expected, abs=0.002)


def test_the_holm_correction_matches_a_worked_example():
    assert statistics.adjust_p_values([0.04, 0.01, 0.03, 0.005, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.9])


def create_samples(seed_count, env_count=1, effect=100.0):
    """Return (treatment, control). With the default `effect` they are completely separated."""
    return [np.arange(seed_count) + effect] * env_count, [np.arange(seed_count, dtype=float)] * env_count


def test_each_outcome_is_reachable():
    cases = [
        (create_samples(6), "better"),
        (create_samples(6, effect=-100), "worse"),
        (create_samples(6, effect=0), "not distinguishable"),
        (create_samples(3), "too few seeds"),
        (create_samples(2, env_count=20), "too few seeds"),
        (([], []), "no data"),
    ]
    sample_pairs, expected = zip(*cases, strict=True)
    assert tuple(verdict.outcome for verdict in run_hypothesis_tests(sample_pairs)) == expected


@pytest.mark.parametrize(("test_count", "env_count"), [(1, 1), (2, 1), (10, 1), (10, 2)])
def test_the_required_seed_count_is_the_minimum_for_a_verdict(test_count, env_count):
    def get_verdict(seed_count):
        return run_hypothesis_tests([create_samples(seed_count, env_count)] * test_count)[0]

    required_count = get_verdict(1).required_seed_count
    assert get_verdict(required_count).outcome == "better"
    assert get_verdict(required_count - 1).outcome == "too few seeds"


@pytest.mark.parametrize("significant_count", range(8))
def test_seeds_are_too_few_only_if_complete_separation_is_not_significant(significant_count):
    # Each significant result relaxes Holm's correction for the others.
    other_pairs = [create_samples(6)] * significant_count + [create_samples(6, effect=0)] * (9 - significant_count)
    has_enough_seeds = run_hypothesis_tests([create_samples(5), *other_pairs])[0].is_significant
    assert has_enough_seeds == (significant_count >= 4)
    expected = "not distinguishable" if has_enough_seeds else "too few seeds"
    assert run_hypothesis_tests([create_samples(5, effect=0), *other_pairs])[0].outcome == expected


@pytest.mark.parametrize("seed_count", [3, 5, 10])
def test_the_false_verdict_rate_is_within_the_significance_level(seed_count):
    rates = [
        SIMULATION["simulate_rejection_rate"](distribution, seed_count=seed_count, env_count=3, report_count=200)
        for distribution in SIMULATION["DISTRIBUTIONS"]
    ]
    assert fmean(rates) <= stats.binom.ppf(0.99, 800, SIGNIFICANCE_LEVEL) / 800


def test_an_effect_of_one_standard_deviation_is_usually_detected():
    simulate_rejection_rate = SIMULATION["simulate_rejection_rate"]
    assert simulate_rejection_rate("normal", seed_count=10, env_count=3, report_count=50, dam_effect_size=1) > 0.8


def test_the_interquartile_mean_weights_strata_equally():
    balanced = np.random.default_rng(0).normal(size=(3, 5))
    expected = stats.trim_mean(balanced.ravel(), 0.25)
    assert statistics.estimate_interquartile_mean(list(balanced)).value == pytest.approx(expected)
    assert statistics.estimate_interquartile_mean([np.zeros(3), np.ones(10)]).value == pytest.approx(0.5)
    assert statistics.estimate_interquartile_mean([np.zeros(10), np.ones(3)]).value == pytest.approx(0.5)


def test_a_difference_has_a_welch_interval():
    treatment = np.array([3.0, 9, 4, 8])
    control = np.array([1.0, 2, 3])
    variances = np.array([26 / 3 / 4, 1 / 3])
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / [3, 2]).sum()
    half_width = stats.t.ppf(0.975, degrees_of_freedom) * variances.sum() ** 0.5
    estimate_difference = statistics.estimate_difference
    assert estimate_difference(treatment, control) == pytest.approx((4, 4 - half_width, 4 + half_width))
    assert estimate_difference(treatment, control[:2]) == pytest.approx((4.5, math.nan, math.nan), nan_ok=True)
    assert estimate_difference(np.ones(3), np.zeros(3)) == pytest.approx((1, math.nan, math.nan), nan_ok=True)
    assert estimate_difference(np.ones(3), control).low == pytest.approx(-1 - stats.t.ppf(0.975, 2) / 3**0.5)
