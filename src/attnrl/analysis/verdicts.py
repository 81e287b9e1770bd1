"""A family of hypothesis tests, with the probability of any false verdict bounded by `SIGNIFICANCE_LEVEL`."""

from collections.abc import Sequence
from itertools import count
from math import nan
from typing import NamedTuple

from attnrl.analysis.statistics import MIN_SEED_COUNT, Strata, adjust_p_values, compute_min_p_value, run_rank_sum_test

SIGNIFICANCE_LEVEL = 0.05


class Verdict(NamedTuple):
    outcome: str  # such as better, worse or not distinguishable
    p_value: float = nan  # adjusted
    required_seed_count: int = 0  # of each variant in each environment, before any verdict is possible

    @property
    def is_significant(self) -> bool:
        return self.outcome in ("better", "worse")


def run_hypothesis_tests(sample_pairs: Sequence[tuple[Strata, Strata]]) -> list[Verdict]:
    """Return a verdict on each (treatment, control). The pairs are one family for Holm's correction."""
    seed_counts = [
        [(len(treatment), len(control)) for treatment, control in zip(*pair, strict=True)] for pair in sample_pairs
    ]
    # The seed counts alone decide what is tested, so omitting the tests that cannot be significant is valid.
    results = {
        index: run_rank_sum_test(*sample_pairs[index])
        for index, counts in enumerate(seed_counts)
        if counts and min(map(min, counts)) >= MIN_SEED_COUNT and _is_significant(compute_min_p_value(counts))
    }
    raw_p_values = {index: result.p_value for index, result in results.items()}
    p_values = _adjust_by_index(raw_p_values)

    def get_verdict(index: int) -> Verdict:
        counts = seed_counts[index]
        if not counts:
            return Verdict("no data")
        if index in results:
            if _is_significant(p_values[index]):
                return Verdict("better" if results[index].is_treatment_higher else "worse", p_values[index])
            if _is_significant(_adjust_by_index(raw_p_values | {index: compute_min_p_value(counts)})[index]):
                return Verdict("not distinguishable", p_values[index])
        return Verdict("too few seeds", required_seed_count=_get_required_seed_count(len(counts), len(sample_pairs)))

    return [get_verdict(index) for index in range(len(sample_pairs))]


def _is_significant(p_value: float) -> bool:
    return round(p_value, 12) <= SIGNIFICANCE_LEVEL  # an exact p-value can equal the level


def _adjust_by_index(p_values: dict[int, float]) -> dict[int, float]:
    return dict(zip(p_values, adjust_p_values(list(p_values.values())), strict=True))


def _get_required_seed_count(env_count: int, test_count: int) -> int:
    return next(
        seed_count
        for seed_count in count(MIN_SEED_COUNT)
        if _is_significant(compute_min_p_value([(seed_count, seed_count)] * env_count) * test_count)
    )
