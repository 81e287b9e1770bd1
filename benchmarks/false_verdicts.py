"""Measure how often a report of identical variants contains any verdict: python benchmarks/false_verdicts.py

Each simulated report has six variants, their five planned contrasts and both metrics, so ten hypothesis tests.
"""

import argparse
import sys
from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import stats

from attnrl.analysis.contrasts import Contrast
from attnrl.analysis.study import PRIMARY_METRICS
from attnrl.analysis.verdicts import SIGNIFICANCE_LEVEL, run_hypothesis_tests

VARIANTS = ["dam", "fam", "ff", "none", "uniform", "vam"]
CONTRASTS = [Contrast(*pair.split(":")) for pair in ("none:ff", "fam:none", "vam:uniform", "dam:vam", "dam:ff")]
# Each transforms standard normal noise into scores.
DISTRIBUTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "normal": lambda noise: noise,
    "skewed": lambda noise: np.exp(1.5 * noise),
    "bimodal": lambda noise: np.where(noise > 0.25, 40.0, 0.0) + np.sin(50 * noise),  # a run learns or it does not
    "tied": lambda noise: np.round(noise).clip(max=1),  # integer scores with an upper bound
}


def simulate_rejection_rate(
    distribution: str, *, seed_count: int, env_count: int, report_count: int, dam_effect_size: float = 0
) -> float:
    """Return the fraction of reports that have a significant verdict.

    The metrics are independent, which is a harder case for the correction than the correlated ones of real runs.
    """
    rng = np.random.default_rng([seed_count, env_count, list(DISTRIBUTIONS).index(distribution)])
    env_scales = 10.0 ** np.arange(env_count)[:, None]
    rejection_count = 0
    for _ in range(report_count):
        noise = rng.normal(size=(len(VARIANTS), len(PRIMARY_METRICS), env_count, seed_count))
        noise[VARIANTS.index("dam")] += dam_effect_size
        scores = dict(zip(VARIANTS, DISTRIBUTIONS[distribution](noise) * env_scales, strict=True))
        sample_pairs = [
            (list(treatment), list(control))
            for contrast in CONTRASTS
            for treatment, control in zip(scores[contrast.treatment], scores[contrast.control], strict=True)
        ]
        rejection_count += any(verdict.is_significant for verdict in run_hypothesis_tests(sample_pairs))
    return rejection_count / report_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=2_000, help="for each rate")
    report_count = parser.parse_args().reports
    print(f"| Seeds | Environments | {' | '.join(DISTRIBUTIONS)} | Power at 1 SD |")
    print(f"{'|--:' * (len(DISTRIBUTIONS) + 3)}|")
    max_rate = 0.0
    for seed_count, env_count in product((3, 5, 10), (1, 3, 10)):
        counts = {"seed_count": seed_count, "env_count": env_count}
        rates = [simulate_rejection_rate(name, **counts, report_count=report_count) for name in DISTRIBUTIONS]
        power = simulate_rejection_rate("normal", **counts, report_count=report_count // 4, dam_effect_size=1)
        rate_columns = " | ".join(f"{rate:.1%}" for rate in rates)
        print(f"| {seed_count} | {env_count} | {rate_columns} | {power:.0%} |", flush=True)
        max_rate = max(max_rate, *rates)
    limit = stats.binom.ppf(0.9995, report_count, SIGNIFICANCE_LEVEL) / report_count  # allows for sampling error
    print(f"\nThe highest rate is {max_rate:.1%} at a level of {SIGNIFICANCE_LEVEL:.0%}. The limit is {limit:.1%}.")
    sys.exit(int(max_rate > limit))


if __name__ == "__main__":
    main()
