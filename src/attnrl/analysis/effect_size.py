"""The effect size of a contrast over all environments: the probability of improvement, with a small-sample interval."""

from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from attnrl.analysis.statistics import MIN_SEED_COUNT, Estimate

_Z = NormalDist().inv_cdf(0.975)
_PRIOR_RUN_COUNT = 2  # the weight of the worst-case variance against the estimated one
_CONTINUITY_CORRECTION = 0.25  # in trials


def estimate_effect_size(treatment: Mapping[str, ArrayLike], control: Mapping[str, ArrayLike]) -> Estimate:
    """Return the probability that a treatment run outscores a control run, averaged over the common environments.

    A tie counts half, so 0.5 is no effect. The 95% interval is Wilson's at an effective sample size. Its bounds are
    NaN if an environment has fewer than `MIN_SEED_COUNT` runs of a variant.

    Args:
        treatment: The scores [..., runs] by `env_id`. Leading axes are independent studies.
        control: The same for the control.
    """
    pairs = [(np.asarray(treatment[env_id]), np.asarray(control[env_id])) for env_id in treatment if env_id in control]
    # Each is [..., treatment runs, control runs].
    outcomes = [(np.sign(first[..., :, None] - second[..., None, :]) + 1) / 2 for first, second in pairs]
    outcomes = [outcome for outcome in outcomes if outcome.size]
    if not outcomes:
        return Estimate(np.nan, np.nan, np.nan)
    value = np.mean([outcome.mean((-2, -1)) for outcome in outcomes], 0)
    seed_counts = np.array([min(outcome.shape[-2:]) for outcome in outcomes])
    if seed_counts.min() < MIN_SEED_COUNT:
        return Estimate(value, value * np.nan, value * np.nan)

    # For any distributions, the variance is at most that of a proportion of `min_size` trials. A few runs can show
    # no variance at all, so the estimated variance is shrunk towards that bound.
    min_size = len(outcomes) ** 2 / (1 / seed_counts).sum()
    variance = sum(map(_estimate_variance, outcomes)) / len(outcomes) ** 2
    prior_weight = _PRIOR_RUN_COUNT / min_size
    effective_size = (value * (1 - value) + prior_weight) / (variance + prior_weight / min_size)
    sample_size = np.maximum(effective_size, min_size)
    return Estimate(value, _compute_lower_bound(value, sample_size), 1 - _compute_lower_bound(1 - value, sample_size))


def to_standardized_difference(probability: Any) -> Any:
    """Return the difference of means, in standard deviations between runs, of normal scores with that `probability`."""
    return np.sqrt(2) * scipy.special.ndtri(probability)


def _estimate_variance(outcomes: np.ndarray) -> Any:
    """Return DeLong's estimate of the variance of the mean of `outcomes` [..., treatment runs, control runs]."""
    run_means = outcomes.mean(-1), outcomes.mean(-2)
    return sum(means.var(-1, ddof=1) / means.shape[-1] for means in run_means)


def _compute_lower_bound(proportion: Any, sample_size: Any) -> Any:
    """Return Wilson's bound. Without the continuity correction, its coverage falls to 88% near 0 and 1."""
    proportion = np.maximum(proportion - _CONTINUITY_CORRECTION / sample_size, 0)
    weight = _Z**2 / sample_size
    radius = np.sqrt(weight * (proportion * (1 - proportion) + weight / 4))
    return np.clip((proportion + weight / 2 - radius) / (1 + weight), 0, proportion)
