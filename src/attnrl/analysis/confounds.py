"""Differences between a contrast's treatment and control that would be mistaken for the treatment's effect."""

from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction

from attnrl.analysis.contrasts import Contrast
from attnrl.analysis.runs import Run
from attnrl.analysis.settings import get_differing_keys
from attnrl.analysis.study import Suite

# Each key, with the keys whose defaults follow from it.
_DEPENDENT_KEYS = {"precision": (), "algo.workers": ("algo.envs_per_worker", "algo.staleness_correction")}


def describe_confounds(suite: Suite, contrast: Contrast) -> str:
    """Return why `contrast` gets no verdict and no interval, or an empty string if it is valid."""
    variants = contrast.treatment, contrast.control
    variant_differences = set(get_differing_keys([suite.variants[name][0].variant_settings for name in variants]))
    confounds = set()
    has_stopped_run = False
    has_unevaluated_run = False
    for env_id in suite.env_ids:
        treatment_runs = suite.get_runs(env_id, contrast.treatment)
        control_runs = suite.get_runs(env_id, contrast.control)
        if treatment_runs and control_runs:
            confounds |= _find_confounds(treatment_runs, control_runs, variant_differences)
            has_stopped_run |= any(run.is_stopped_early for run in treatment_runs + control_runs)
        has_unevaluated_run |= any(suite.count_unevaluated_runs(env_id, variant) for variant in variants)
    reasons = []
    if confounds:
        reasons.append(f"treatment and control differ in {' and '.join(sorted(confounds))}")
    if has_stopped_run:
        reasons.append("a run stopped early")
    if has_unevaluated_run:  # the others may have been selected by their scores
        reasons.append("not all runs were evaluated")
    if suite.condition and find_edited_modules(run.evaluations[0].module_digests for run in suite.runs):
        reasons.append("the evaluations differ in code")
    return ", and ".join(reasons)


def find_edited_modules(all_digests: Iterable[Mapping[str, str]]) -> list[str]:
    """Return the names of the modules that have several digests."""
    versions = {item for digests in all_digests for item in digests.items()}
    return sorted(name for name, count in Counter(name for name, _ in versions).items() if count > 1)


def _find_confounds(treatment_runs: list[Run], control_runs: list[Run], variant_differences: set[str]) -> set[str]:
    """Return those of `code`, `precision` and `algo.workers` in which the runs of one environment differ.

    A key that the user set, and that is the only difference, is the treatment.
    """
    runs = treatment_runs + control_runs
    confounds = set()
    if find_edited_modules(run.module_digests for run in runs):
        confounds.add("code")
    for key, dependent_keys in _DEPENDENT_KEYS.items():
        is_only_difference = key in variant_differences and variant_differences <= {key, *dependent_keys}
        is_treatment = is_only_difference and any(run.has_override(key) for run in runs)
        is_balanced = _get_distribution(key, treatment_runs) == _get_distribution(key, control_runs)
        if _is_comparable(key, runs) and not is_treatment and not is_balanced:
            confounds.add(key)
    return confounds


def _is_comparable(key: str, runs: list[Run]) -> bool:
    """`algo.workers` is comparable only within one algorithm, and only where it counts processes."""
    if key != "algo.workers":
        return True
    return len({run.settings["algo.name"] for run in runs}) == 1 and all(run.is_asynchronous for run in runs)


def _get_distribution(key: str, runs: list[Run]) -> dict[str, Fraction]:
    """Return the fraction of `runs` that have each value of `key`."""
    return {value: Fraction(count, len(runs)) for value, count in Counter(run.settings[key] for run in runs).items()}
