"""Measure how often the effect size's 95% interval contains the true value: python benchmarks/effect_coverage.py

Each entry is the lowest coverage over several true effects, from none to almost complete separation.
"""

import argparse
import sys
from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np
from scipy import stats

from attnrl.analysis.effect_size import estimate_effect_size

MIN_COVERAGE = 0.9  # of any one case; a constant control is the worst, with about 92%
SHIFTS = 0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0  # of the treatment's noise
_QUANTILES = stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)

type Transform = Callable[[np.ndarray, float], np.ndarray]  # from standard normal noise and a shift to scores


def _shift_normal(noise: np.ndarray, shift: float) -> np.ndarray:
    return noise + shift


def _shift_skewed(noise: np.ndarray, shift: float) -> np.ndarray:
    return np.exp(1.5 * noise) + shift


def _shift_bimodal(noise: np.ndarray, shift: float) -> np.ndarray:
    """A run learns or it does not. The shift changes how many do."""
    return np.where(noise + shift > 0.25, 40.0, 0.0) + np.sin(50 * noise)


def _shift_ceiling(noise: np.ndarray, shift: float) -> np.ndarray:
    """Without a shift, 69% of the runs have the maximum score."""
    return np.minimum(noise + shift, -0.5)


# The transforms of the treatment and of the control.
DISTRIBUTIONS: dict[str, tuple[Transform, Transform]] = {
    "normal": (_shift_normal, _shift_normal),
    "skewed": (_shift_skewed, _shift_skewed),
    "bimodal": (_shift_bimodal, _shift_bimodal),
    "ceiling": (_shift_ceiling, _shift_ceiling),
    "SD ratio 4": (_shift_normal, lambda noise, _: noise / 4),
    "constant control": (_shift_normal, lambda noise, _: noise * 0),
}


@cache
def compute_true_effect(distribution: str, shift: float) -> float:
    """Integrate the probability of improvement over the quantiles of the noise."""
    transform_treatment, transform_control = DISTRIBUTIONS[distribution]
    treatment = transform_treatment(_QUANTILES, shift)
    control = np.sort(transform_control(_QUANTILES, 0))
    return float(np.mean([control.searchsorted(treatment, side) for side in ("left", "right")]) / len(control))


def simulate_intervals(
    distribution: str, shifts: np.ndarray, *, seed_count: int, study_count: int
) -> tuple[float, float]:
    """Return the coverage and the mean width. `shifts` has one value for each environment."""
    rng = np.random.default_rng([seed_count, len(shifts), list(DISTRIBUTIONS).index(distribution)])
    transform_treatment, transform_control = DISTRIBUTIONS[distribution]
    size = study_count, seed_count
    treatment = {str(index): transform_treatment(rng.normal(size=size), shift) for index, shift in enumerate(shifts)}
    control = {env_id: transform_control(rng.normal(size=size), 0) for env_id in treatment}
    expected = np.mean([compute_true_effect(distribution, shift) for shift in shifts])
    _, low, high = estimate_effect_size(treatment, control)
    return float(np.mean((low <= expected) & (expected <= high))), float(np.mean(high - low))


def list_shifts(env_count: int) -> list[np.ndarray]:
    """Return each shift in all environments, and shifts that differ between them."""
    return [np.full(env_count, shift) for shift in SHIFTS] + [np.linspace(-1, 2, env_count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=4_000, help="for each distribution and effect")
    study_count = parser.parse_args().studies
    print(f"| Seeds | Environments | {' | '.join(DISTRIBUTIONS)} | Half-width |")
    print(f"{'|--:' * (len(DISTRIBUTIONS) + 3)}|")
    all_coverages = []
    for seed_count, env_count in product((3, 5, 10, 20), (1, 3, 10)):
        counts = {"seed_count": seed_count, "study_count": study_count}
        coverages = [
            [simulate_intervals(name, shifts, **counts)[0] for shifts in list_shifts(env_count)]
            for name in DISTRIBUTIONS
        ]
        _, width = simulate_intervals("normal", np.zeros(env_count), **counts)
        columns = " | ".join(f"{coverage:.1%}" for coverage in np.min(coverages, 1))
        print(f"| {seed_count} | {env_count} | {columns} | {width / 2:.2f} |", flush=True)
        all_coverages.append(coverages)
    print(f"\nThe mean coverage is {np.mean(all_coverages):.1%}, and the lowest is {np.min(all_coverages):.1%}.")
    sys.exit(int(np.min(all_coverages) < MIN_COVERAGE))


if __name__ == "__main__":
    main()
