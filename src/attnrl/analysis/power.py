"""The power of the report's test for normal scores, and the seeds that a given effect needs."""

import math
import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import cache
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np
import scipy

from attnrl.analysis.runs import Run, group_runs
from attnrl.analysis.statistics import MIN_SEED_COUNT, run_rank_sum_test
from attnrl.analysis.verdicts import SIGNIFICANCE_LEVEL
from attnrl.errors import UserError

TARGET_POWER = 0.8
MAX_RUN_COUNT = 1_000  # of one variant over all environments; the search for a seed count ends there
SPREAD_CONFIDENCE = 0.8  # of the upper limit of a pilot's standard deviation

_STUDY_COUNT = 4_000  # a power has a standard error of at most 0.8 points
_MAX_EXACT_RUN_COUNT = 100  # of one variant; beyond it the critical value is the normal approximation's


class Effect(NamedTuple):
    """A gain in the mean final score of each environment."""

    size: float
    unit: str  # "sd": standard deviations between runs; "%": of the pilot's mean score; "": points of score

    @classmethod
    def from_text(cls, text: str) -> Effect:
        match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(sd|%|)", text.lower())
        if not match or not 0 < float(match[1]) < math.inf:
            raise UserError(f"--effect {text} is invalid. Write a positive size such as 0.5sd, 20 (points) or 10%.")
        return cls(float(match[1]), match[2])

    def __str__(self) -> str:
        return f"{self.size:g}" + {"sd": " SD", "%": "%", "": " points"}[self.unit]


class Spread(NamedTuple):
    """The final scores of a pilot study in one environment."""

    mean: float
    std: float  # between the runs of a variant, pooled over the variants
    degrees_of_freedom: int

    @property
    def upper_std(self) -> float:
        quantile = scipy.stats.chi2.ppf(1 - SPREAD_CONFIDENCE, self.degrees_of_freedom)
        return self.std * math.sqrt(self.degrees_of_freedom / quantile)

    def to_points(self, effect: Effect) -> float:
        return effect.size * {"sd": self.std, "%": abs(self.mean) / 100, "": 1}[effect.unit]


def estimate_spread(runs: Sequence[Run], architectures: Collection[str]) -> Spread | None:
    """Pool the variants of `architectures` in `runs`, or else all. Return None if no variant has differing scores."""
    for selected_runs in ([run for run in runs if run.architecture in architectures], runs):
        groups = group_runs(selected_runs, lambda run: run.variant).values()
        samples = [np.array([run.final_metrics["score"] for run in group]) for group in groups]
        if any(map(np.ptp, samples)):
            degrees_of_freedom = len(selected_runs) - len(samples)
            variance = sum(scores.var() * len(scores) for scores in samples) / degrees_of_freedom
            return Spread(fmean(map(np.mean, samples)), math.sqrt(variance), degrees_of_freedom)
    return None


@cache
def estimate_power(shifts: tuple[float, ...], seed_counts: tuple[tuple[int, int], ...], test_count: int) -> float:
    """Return the probability of the verdict "better" at the strictest step of Holm's correction over `test_count`.

    Args:
        shifts: The treatment's gain in each environment, in standard deviations between runs.
        seed_counts: Those of the treatment and the control in each environment.
    """
    rng = np.random.default_rng(0)
    win_counts = np.zeros(_STUDY_COUNT, int)
    for shift, (treatment_count, control_count) in zip(shifts, seed_counts, strict=True):
        scores = rng.standard_normal((_STUDY_COUNT, treatment_count + control_count))
        scores[:, :treatment_count] += shift
        rank_sums = (scores.argsort() < treatment_count) @ np.arange(scores.shape[1])
        win_counts += rank_sums - math.comb(treatment_count, 2)
    return float(np.mean(win_counts >= _get_critical_win_count(seed_counts, SIGNIFICANCE_LEVEL / test_count)))


def find_required_seed_count(shifts: tuple[float, ...], test_count: int) -> int | None:
    """Return the seed count at which `estimate_power` reaches `TARGET_POWER`, or None beyond `MAX_RUN_COUNT` runs."""

    def has_target_power(seed_count: int) -> bool:
        return estimate_power(shifts, ((seed_count, seed_count),) * len(shifts), test_count) >= TARGET_POWER

    max_seed_count = max(MAX_RUN_COUNT // len(shifts), MIN_SEED_COUNT)
    low = high = MIN_SEED_COUNT
    while not has_target_power(high):  # small counts are simulated faster
        if high == max_seed_count:
            return None
        low = high + 1
        high = min(2 * high, max_seed_count)
    return low + bisect_left(range(low, high), True, key=has_target_power)


def _get_critical_win_count(seed_counts: Sequence[tuple[int, int]], level: float) -> float:
    """Return how many pairs of runs the treatment must win for a p-value of at most `level`, if there are no ties."""
    pair_count = sum(map(math.prod, seed_counts))
    if sum(map(max, seed_counts)) > _MAX_EXACT_RUN_COUNT:
        variance = sum(math.prod(counts) * (sum(counts) + 1) / 12 for counts in seed_counts)
        return NormalDist(pair_count / 2, math.sqrt(variance)).inv_cdf(1 - level / 2) + 0.5

    def is_significant(win_count: int) -> bool:
        treatment = []
        for treatment_count, control_count in seed_counts:  # the control's scores are 0, 1, 2, ...
            run_win_counts = np.clip(win_count - control_count * np.arange(treatment_count), 0, control_count)
            treatment.append(run_win_counts - np.linspace(0.25, 0.75, treatment_count))
            win_count -= int(run_win_counts.sum())
        result = run_rank_sum_test(treatment, [np.arange(control_count) for _, control_count in seed_counts])
        return result.is_treatment_higher and round(result.p_value, 12) <= level

    return bisect_left(range(pair_count + 1), True, key=is_significant)
