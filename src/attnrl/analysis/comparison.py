"""The contrasts of a study with their verdicts, and the aggregate metrics of Agarwal et al. 2021."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from attnrl.analysis import references, statistics
from attnrl.analysis.conditions import create_condition_suites
from attnrl.analysis.confounds import describe_confounds
from attnrl.analysis.contrasts import (
    Contrast,
    drop_repeated_contrasts,
    get_listed_contrasts,
    match_contrasts,
    select_contrasts,
    validate_contrasts,
    validate_listed_contrasts,
)
from attnrl.analysis.effect_size import estimate_effect_size
from attnrl.analysis.runs import create_run
from attnrl.analysis.statistics import MIN_SEED_COUNT, Estimate, Strata
from attnrl.analysis.study import Study, Suite, create_suites
from attnrl.analysis.verdicts import Verdict, run_hypothesis_tests
from attnrl.errors import UserError, format_suggestion
from attnrl.storage.run_directory import RunDirectory

_THRESHOLD_COUNT = 200  # of a performance profile


@dataclass
class Comparison:
    suite: Suite
    baseline: str
    contrasts: list[Contrast]
    verdicts: dict[tuple[Contrast, str], Verdict] = field(default_factory=dict)  # by contrast and metric
    effect_sizes: dict[Contrast, Estimate] = field(default_factory=dict)  # also of each variant over the baseline

    # Of human-normalized scores.
    normalized_env_ids: list[str] = field(default_factory=list)
    interquartile_means: dict[str, Estimate] = field(default_factory=dict)  # by variant
    profile_thresholds: np.ndarray = field(default_factory=lambda: np.empty(0))
    profiles: dict[str, Estimate] = field(default_factory=dict)  # by variant

    @property
    def improvement_probabilities(self) -> dict[str, Estimate]:
        """The effect size of each variant over the baseline."""
        return {treatment: size for (treatment, control), size in self.effect_sizes.items() if control == self.baseline}


def plan_comparisons(jobs: Iterable[tuple[Mapping[str, Any], str]], is_strict: bool = False) -> list[Comparison]:
    """Return the suites and contrasts that a report will have once `jobs` have run.

    Args:
        jobs: Each resolved config, with the `variant` of its result.json. Duplicates count once.
        is_strict: Raise a `UserError` instead of a warning if `contrasts` has an unknown name.
    """
    runs = [
        create_run(RunDirectory(Path()), config, {"total_steps": config["total_steps"], "variant": variant})
        for config, variant in jobs
    ]
    study = Study(create_suites(runs)[0], [])
    validate_listed_contrasts(study, get_listed_contrasts(runs, ()), is_strict)
    return [_plan_comparison(suite) for suite in study.suites]


def compare_variants(
    study: Study, baseline: str | None = None, contrasts: Sequence[str] = (), listed_contrasts: Sequence[str] = ()
) -> list[Comparison]:
    """Return a comparison for each suite, followed by one for each of its conditions.

    Args:
        baseline: Every other variant is contrasted with this one, instead of as the configs specify.
        contrasts: Additional TREATMENT:CONTROL pairs. It is an error if one names no variants of `study`.
        listed_contrasts: The `contrasts` of a sweep's command, which a run that was already finished does not store.
    """
    if baseline is not None and baseline not in study.variants:
        raise UserError(
            f"No finished run has the variant '{baseline}'.{format_suggestion(baseline, study.variants)} "
            f"Choose --baseline from: {study.format_variants()}."
        )
    validate_contrasts(study, contrasts)
    validate_listed_contrasts(study, get_listed_contrasts(study.runs, listed_contrasts))
    comparisons = []
    for suite in study.suites:
        training = _plan_comparison(suite, baseline, contrasts, listed_contrasts)
        comparisons += [training, *_plan_condition_comparisons(training)]
    for comparison in comparisons:
        _add_effect_sizes(comparison)
        _add_normalized_aggregates(comparison)
    # The conditions are a separate family of tests, so that `attnrl eval` never changes a verdict on training.
    _add_verdicts([comparison for comparison in comparisons if not comparison.suite.condition])
    _add_verdicts([comparison for comparison in comparisons if comparison.suite.condition])
    return comparisons


def get_samples(suite: Suite, contrast: Contrast, metric: str = "score") -> tuple[Strata, Strata]:
    """Return the treatment's and the control's values in each environment that is tested."""
    pairs = select_tested_envs(
        {env_id: [suite.get_final_values(env_id, variant, metric) for variant in contrast] for env_id in suite.env_ids}
    ).values()
    return [treatment for treatment, _ in pairs], [control for _, control in pairs]


def select_tested_envs[Sample: Sized](pairs: Mapping[str, list[Sample]]) -> dict[str, list[Sample]]:
    """Return the pairs, by `env_id`, in which both samples have enough seeds, or else those in which both have any."""
    common_pairs = {env_id: pair for env_id, pair in pairs.items() if min(map(len, pair))}
    tested_pairs = {env_id: pair for env_id, pair in pairs.items() if min(map(len, pair)) >= MIN_SEED_COUNT}
    return tested_pairs or common_pairs


def _plan_comparison(
    suite: Suite, baseline: str | None = None, contrasts: Sequence[str] = (), listed_contrasts: Sequence[str] = ()
) -> Comparison:
    all_contrasts = select_contrasts(suite, baseline, listed_contrasts) + match_contrasts(suite, contrasts)
    baseline = baseline if baseline in suite.variants else next(iter(suite.variants))
    return Comparison(suite, baseline, drop_repeated_contrasts(all_contrasts))


def _plan_condition_comparisons(training: Comparison) -> Iterator[Comparison]:
    """A condition has the contrasts of training whose variants it covers."""
    for suite in create_condition_suites(training.suite):
        contrasts = [contrast for contrast in training.contrasts if set(contrast) <= suite.variants.keys()]
        yield Comparison(suite, training.baseline, contrasts)


def _add_verdicts(comparisons: Sequence[Comparison]) -> None:
    """One Holm correction covers all tests of `comparisons`."""
    tests = []
    for comparison in comparisons:
        for contrast in comparison.contrasts:
            reason = describe_confounds(comparison.suite, contrast)
            for metric in comparison.suite.primary_metrics:
                if reason:
                    comparison.verdicts[contrast, metric] = Verdict(f"no verdict ({reason})")
                else:
                    tests.append((comparison, contrast, metric))
    samples = [get_samples(comparison.suite, contrast, metric) for comparison, contrast, metric in tests]
    for (comparison, contrast, metric), verdict in zip(tests, run_hypothesis_tests(samples), strict=True):
        comparison.verdicts[contrast, metric] = verdict


def _add_effect_sizes(comparison: Comparison) -> None:
    suite = comparison.suite
    baseline_contrasts = [Contrast(name, comparison.baseline) for name in suite.variants if name != comparison.baseline]
    for contrast in dict.fromkeys(baseline_contrasts + comparison.contrasts):
        samples = get_samples(suite, contrast)
        if samples[0] and not describe_confounds(suite, contrast):
            treatment, control = ({str(index): scores for index, scores in enumerate(strata)} for strata in samples)
            comparison.effect_sizes[contrast] = estimate_effect_size(treatment, control)


def _add_normalized_aggregates(comparison: Comparison) -> None:
    """The aggregates cover the Atari games that have a human score and runs of every variant."""
    suite = comparison.suite
    human_scores = references.get_human_scores() if suite.has_reference_scores else {}
    env_ids = [
        env_id
        for env_id in suite.env_ids
        if env_id in human_scores and all(suite.get_runs(env_id, variant) for variant in suite.variants)
    ]
    if not env_ids:
        return
    strata_by_variant = {
        variant: [references.normalize_scores(env_id, suite.get_final_values(env_id, variant)) for env_id in env_ids]
        for variant in suite.variants
    }
    all_scores = np.concatenate([scores for strata in strata_by_variant.values() for scores in strata])
    low, high = np.arcsinh([min(all_scores.min(), 0), all_scores.max()])  # the thresholds are denser near 0
    margin = 0.03 * (high - low) or 0.01
    comparison.normalized_env_ids = env_ids
    comparison.profile_thresholds = np.sinh(np.linspace(low - margin, high + margin, _THRESHOLD_COUNT))
    for variant, strata in strata_by_variant.items():
        comparison.interquartile_means[variant] = statistics.estimate_interquartile_mean(strata)
        comparison.profiles[variant] = statistics.estimate_performance_profile(strata, comparison.profile_thresholds)
