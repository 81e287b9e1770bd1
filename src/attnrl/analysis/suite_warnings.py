"""Warnings about what limits the validity of a suite's comparison."""

from collections.abc import Iterator

import numpy as np

from attnrl.analysis.conditions import is_condition_result
from attnrl.analysis.confounds import find_edited_modules
from attnrl.analysis.runs import Run, group_runs
from attnrl.analysis.study import Suite

_MIN_EPISODES_PER_ENV = 3
_TRUNCATION_WARNING = "Evaluation episodes that were truncated and count with their partial score: {:,}."


def get_suite_warnings(suite: Suite) -> list[str]:
    if suite.training_suite:
        return list(_describe_incomplete_condition(suite, suite.training_suite))
    warnings = [*_describe_early_stops(suite), *_describe_mixed_hardware(suite), *_describe_incomplete_data(suite)]
    warnings += _describe_stale_evaluations(suite)
    return list(dict.fromkeys(warnings))


def _describe_early_stops(suite: Suite) -> Iterator[str]:
    for (env_id, variant), runs in suite.run_groups.items():
        if stops := [f"seed {run.seed} at {run.result['env_steps']:,}" for run in runs if run.is_stopped_early]:
            yield (
                f"{variant} on {suite.get_env_title(env_id)} stopped early: {', '.join(stops)} of "
                f"{suite.total_steps:,} steps. Such a run has no area, and its contrasts get no verdict."
            )


def _describe_mixed_hardware(suite: Suite) -> Iterator[str]:
    for runs in group_runs(suite.runs, lambda run: run.settings["algo.name"]).values():
        precisions = sorted({run.settings["precision"] for run in runs if "precision" not in run.variant_settings})
        if len(precisions) > 1:
            yield f"These runs mix precision = {' and '.join(precisions)}, which affects learning."
    hardware = {str([run.result["hardware"].get(name) for name in ("cpu", "cores", "gpu")]) for run in suite.runs}
    if len(hardware) > 1:
        yield f"These runs come from {len(hardware)} hardware configurations, so their times are not comparable."


def _describe_incomplete_data(suite: Suite) -> Iterator[str]:
    runs = suite.runs
    if missing_count := len(suite.env_ids) * len(suite.variants) - len(suite.run_groups):
        yield (
            f"Pairs of environment and variant with no finished run: {missing_count}. "
            "A contrast uses only the environments that both of its variants have."
        )
    if skipped_counts := [count for run in runs if (count := run.result.get("skipped_updates"))]:
        yield f"Updates skipped as their loss was not finite: {sum(skipped_counts):,}, in {len(skipped_counts)} runs."
    if run_count := sum(not run.curves for run in runs):
        yield f"Runs that recorded no complete training episode, and so have no curve and no area: {run_count}."
    if run_count := sum(map(_has_few_episodes, runs)):
        yield (
            f"Runs with under {_MIN_EPISODES_PER_ENV} training episodes per env: {run_count}. "
            "Short episodes end first, so their curves can rise without any learning."
        )
    if suite.is_atari and (truncated_count := sum(sum(run.result["eval"].get("cut_short", [])) for run in runs)):
        yield _TRUNCATION_WARNING.format(truncated_count)


def _describe_stale_evaluations(suite: Suite) -> Iterator[str]:
    run_count = 0
    for run in suite.runs:
        current_conditions = {item.condition for item in run.evaluations if is_condition_result(run, item)}
        run_count += any(item.condition and item.condition not in current_conditions for item in run.evaluations)
    if run_count:
        yield (
            f"Runs that were evaluated under a condition only with other weights than their final ones: {run_count}. "
            "Those scores are not compared. Run `attnrl eval` again to include them."
        )


def _describe_incomplete_condition(suite: Suite, training_suite: Suite) -> Iterator[str]:
    if missing_titles := [
        suite.get_env_title(env_id)
        for env_id in training_suite.env_ids
        if env_id not in suite.env_ids and f"env.id={env_id}" not in suite.condition
    ]:
        yield f"This section omits {', '.join(missing_titles)}, whose runs were not evaluated under this condition."
    run_count = sum(run.env_id in suite.env_ids for run in training_suite.runs)
    if len(suite.runs) < run_count:
        yield (
            f"Only {len(suite.runs):,} of {run_count:,} runs were evaluated under this condition, so the means may be "
            "biased. Run `attnrl eval` on the whole study."
        )
    evaluations = [run.evaluations[0] for run in suite.runs]
    if module_names := find_edited_modules(evaluation.module_digests for evaluation in evaluations):
        yield f"These evaluations mix versions of {', '.join(module_names)}. Run `attnrl eval` on the whole study."
    if suite.is_atari and (truncated_count := sum(evaluation.truncated_count for evaluation in evaluations)):
        yield _TRUNCATION_WARNING.format(truncated_count)


def _has_few_episodes(run: Run) -> bool:
    steps_per_env = run.result["env_steps"] / run.env_count
    return bool(steps_per_env < _MIN_EPISODES_PER_ENV * np.median(run.result["eval"].get("lengths") or [0]))
