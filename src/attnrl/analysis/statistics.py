"""Statistics over runs. Each environment is a stratum: resampling and ranking never mix the scores of two."""

import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from math import comb, prod
from typing import Any, NamedTuple

import numpy as np
import scipy  # it imports `scipy.stats` on first use, which planning a sweep avoids

type Strata = Sequence[np.ndarray]  # for each environment, the score of each run

MIN_SEED_COUNT = 3  # for an interval or a test
_RESAMPLE_COUNT = 2_000
_MAX_EXACT_RUN_COUNT = 100  # of both variants in one environment


class Estimate(NamedTuple):
    """A value with its 95% interval, whose bounds are NaN if there are too few seeds."""

    value: Any
    low: Any
    high: Any


class RankSumResult(NamedTuple):
    p_value: float  # two-sided
    is_treatment_higher: bool


def compute_standard_error(samples: np.ndarray) -> Any:
    """Return the standard error of the mean over the first axis, which is NaN for one sample."""
    return samples.std(0, ddof=1) / np.sqrt(len(samples)) if len(samples) > 1 else samples[0] * np.nan


def estimate_difference(treatment: np.ndarray, control: np.ndarray) -> Estimate:
    """Return the difference of the means in one environment, with Welch's interval."""
    value = treatment.mean() - control.mean()
    if min(len(treatment), len(control)) < MIN_SEED_COUNT or not (np.ptp(treatment) or np.ptp(control)):
        return Estimate(value, np.nan, np.nan)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # SciPy warns if one sample is constant
        return Estimate(value, *scipy.stats.ttest_ind(treatment, control, equal_var=False).confidence_interval())


def estimate_interquartile_mean(strata: Strata) -> Estimate:
    """Each stratum has the same weight, whatever its size. With equal sizes the value is `scipy.stats.trim_mean`."""
    weights = np.concatenate([np.full(len(scores), 1 / len(scores) / len(strata)) for scores in strata])
    trim_fraction = len(weights) // 4 / len(weights)

    def compute_trimmed_mean(*samples: np.ndarray) -> Any:
        scores = np.concatenate(samples, -1)
        order = scores.argsort(-1)
        cumulative_weights = weights[order].cumsum(-1).clip(trim_fraction, 1 - trim_fraction)
        trimmed_weights = np.diff(cumulative_weights, prepend=trim_fraction)
        return (np.take_along_axis(scores, order, -1) * trimmed_weights).sum(-1) / (1 - 2 * trim_fraction)

    return _run_bootstrap(strata, compute_trimmed_mean)


def estimate_performance_profile(strata: Strata, thresholds: np.ndarray) -> Estimate:
    """Return the fraction of runs above each of `thresholds`, averaged over the strata."""

    def compute_fractions(*samples: np.ndarray) -> Any:
        # With the runs on the first axis, the sum is vectorized.
        counts = [np.greater.outer(scores.T, thresholds).sum(0, np.int32) for scores in samples]
        return sum(count.T / scores.shape[-1] for count, scores in zip(counts, samples, strict=True)) / len(samples)

    return _run_bootstrap(strata, compute_fractions)


def _run_bootstrap(strata: Strata, statistic: Callable[..., Any]) -> Estimate:
    value = statistic(*strata)
    if min(map(len, strata)) < MIN_SEED_COUNT:
        return Estimate(value, value * np.nan, value * np.nan)
    interval = scipy.stats.bootstrap(
        strata,
        lambda *samples, axis: statistic(*samples),
        n_resamples=_RESAMPLE_COUNT,
        batch=500,
        method="percentile",
        rng=np.random.default_rng(0),  # the same runs give the same report
    ).confidence_interval
    return Estimate(value, *interval)


def run_rank_sum_test(treatment: Strata, control: Strata) -> RankSumResult:
    """Run Wilcoxon's rank-sum test, stratified by environment.

    It counts every assignment of a stratum's runs to the two variants, so its level holds for any distribution.
    """
    observed_sum = 0
    distributions = []
    for treatment_scores, control_scores in zip(treatment, control, strict=True):
        pooled = np.sort(np.concatenate([treatment_scores, control_scores]))
        observed_sum += _compute_doubled_ranks(treatment_scores, pooled).sum()
        pooled_ranks = tuple(_compute_doubled_ranks(pooled, pooled))
        distributions.append(_compute_rank_sum_distribution(pooled_ranks, len(treatment_scores)))
    distribution = reduce(np.convolve, distributions)
    lower_tail = distribution[: observed_sum + 1].sum()
    upper_tail = distribution[observed_sum:].sum()
    return RankSumResult(min(1.0, 2 * float(min(lower_tail, upper_tail))), bool(upper_tail < lower_tail))


def _compute_doubled_ranks(scores: np.ndarray, sorted_scores: np.ndarray) -> np.ndarray:
    """The ranks are zero-based. Doubling makes the midranks of ties integers."""
    return sorted_scores.searchsorted(scores, "left") + sorted_scores.searchsorted(scores, "right") - 1


@lru_cache(1024)
def _compute_rank_sum_distribution(ranks: tuple[int, ...], sample_size: int) -> np.ndarray:
    """Return the probability of each sum of `sample_size` of the sorted `ranks`."""
    support_size = sum(ranks[-sample_size:]) + 1
    if len(ranks) > _MAX_EXACT_RUN_COUNT:
        variance = np.var(ranks, ddof=1) * sample_size * (1 - sample_size / len(ranks))
        edges = np.arange(support_size + 1) - 0.5
        return np.diff(scipy.stats.norm.cdf(edges, np.mean(ranks) * sample_size, np.sqrt(variance) or 1e-9))
    subset_counts = np.zeros((sample_size + 1, support_size))  # by the size and the sum of the subset
    subset_counts[0, 0] = 1
    for rank in ranks:
        subset_counts[1:, rank:] += subset_counts[:-1, : support_size - rank].copy()
    return subset_counts[-1] / subset_counts[-1].sum()


def compute_min_p_value(seed_counts: Sequence[tuple[int, int]]) -> float:
    """Return the rank-sum test's p-value for completely separated samples, given both sizes in each stratum."""
    return 2 / prod(comb(sum(counts), counts[0]) for counts in seed_counts)


def adjust_p_values(p_values: Sequence[float]) -> np.ndarray:
    """Apply Holm's correction, which bounds the family-wise error rate by the significance level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
