"""The tables of one comparison."""

from collections.abc import Iterator, Sequence
from itertools import batched, product
from statistics import fmean

import numpy as np

from attnrl.analysis import references
from attnrl.analysis.comparison import Comparison
from attnrl.analysis.conditions import DROP_METRIC
from attnrl.analysis.confounds import describe_confounds
from attnrl.analysis.curves import BIN_COUNT
from attnrl.analysis.references import get_metric_title
from attnrl.analysis.runs import Run
from attnrl.analysis.settings import get_differing_keys
from attnrl.analysis.statistics import MIN_SEED_COUNT, compute_standard_error, estimate_difference
from attnrl.analysis.study import Suite
from attnrl.config.attention_keys import is_class_specific
from attnrl.reporting.formats import MISSING, Table, format_estimate, format_number, format_range

_METRIC_DESCRIPTIONS = {
    "area": "The mean training score over total_steps",
    "q_swing": f"The mean absolute change of the training Q between the last {BIN_COUNT // 2} of {BIN_COUNT} bins",
    DROP_METRIC: "Each run's final score under its training protocol, minus its score under this condition",
}
_BASELINE_NOTE = (
    "The libraries' scores are at the same steps and protocol; those at 1M and 2M steps are snapshots of longer runs."
)
_MAX_ENV_COLUMN_COUNT = 4  # that fit the width of a page


def create_difference_table(comparison: Comparison) -> Table:
    suite = comparison.suite
    metrics = [*suite.primary_metrics, *suite.extra_metrics]
    valid_contrasts = [contrast for contrast in comparison.contrasts if not describe_confounds(suite, contrast)]
    rows = []
    for (treatment, control), env_id in product(valid_contrasts, suite.env_ids):
        pairs = [[suite.get_final_values(env_id, name, metric) for name in (treatment, control)] for metric in metrics]
        texts = [format_estimate(*estimate_difference(*pair)) if min(map(len, pair)) else MISSING for pair in pairs]
        if set(texts) != {MISSING}:
            rows.append([f"{treatment} − {control}", suite.get_env_title(env_id), *texts])
    caption = (
        f"Differences of the means over seeds, with Welch's 95% intervals where there are {MIN_SEED_COUNT} seeds or "
        "more. The intervals are uncorrected and assume normal scores: rely on the verdicts."
    )
    columns = ["Contrast", "Environment", *map(get_metric_title, metrics)]
    return Table("differences", "Differences", caption, columns, rows, text_column_count=2)


def create_metric_tables(suite: Suite, metric: str) -> Iterator[Table]:
    """Yield the table of one final metric, in several parts if there are many environments."""
    description = _METRIC_DESCRIPTIONS.get(metric, "Evaluation episodes with the final weights")
    has_references = suite.has_reference_scores and metric == "score"
    baselines = references.get_published_baselines(suite.runs[0].config) if has_references else []
    published_scores = baselines + references.get_published_scores() if has_references else []
    env_batches = list(batched(suite.env_ids, _MAX_ENV_COLUMN_COUNT, strict=False))
    for part_number, env_ids in enumerate(env_batches, 1):
        columns = [
            [suite.get_final_values(env_id, variant, metric) for variant in suite.variants] for env_id in env_ids
        ]
        magnitudes = [max((abs(values.mean()) for values in column if len(values)), default=0) for column in columns]
        rows = [
            [
                variant,
                _format_steps(suite, variant, env_ids, metric),
                *map(_format_mean, values, magnitudes, strict=True),
            ]
            for variant, *values in zip(suite.variants, *columns, strict=True)
        ]
        for published in published_scores:
            if published.values.keys() & env_ids:
                scores = [published.values.get(env_id, np.nan) for env_id in env_ids]
                texts = map(format_number, scores, magnitudes, strict=True)
                rows.append([published.agent_name, published.conditions, *texts])
        caption = f"{description}: mean ± standard error over seeds (number of seeds)."
        if any(baseline.values.keys() & env_ids for baseline in baselines):
            caption += f" {_BASELINE_NOTE}"
        if len(rows) > len(suite.variants):
            caption += f" {_describe_reference_scores(suite)} The papers' scores are under their own protocols."
        name = f"{metric}-part{part_number}" if len(env_batches) > 1 else metric
        header = ["Agent", "Steps", *map(suite.get_env_title, env_ids)]
        yield Table(name, get_metric_title(metric), caption, header, rows, measured_row_count=len(suite.variants))


def _describe_reference_scores(suite: Suite) -> str:
    description = (
        "Random and human scores are from Wang et al. 2016, with no-op starts without FIRE, no sticky actions and "
        "108,000 frames per episode."
    )
    if env_overrides := [override for override in suite.protocol_overrides if override.startswith("env.")]:
        description += f" These runs differ from that protocol in {', '.join(env_overrides)}."
    return description


def _format_steps(suite: Suite, variant: str, env_ids: Sequence[str], metric: str) -> str:
    """Return `total_steps`, or the range of the steps if a run that has `metric` stopped early."""
    runs = [run for env_id in env_ids for run in suite.get_runs(env_id, variant) if metric in run.final_metrics]
    step_counts = [run.result["env_steps"] if run.is_stopped_early else suite.total_steps for run in runs]
    return format_range(step_counts or [suite.total_steps])


def _format_mean(values: np.ndarray, magnitude: float) -> str:
    if not len(values):
        return MISSING
    text = format_number(values.mean(), magnitude)
    if len(values) > 1:
        text += f" ± {format_number(compute_standard_error(values), magnitude)}"
    return f"{text} ({len(values)})"


def create_aggregate_table(comparison: Comparison) -> Table:
    suite = comparison.suite
    all_columns = {
        "Human-normalized IQM": comparison.interquartile_means,
        f"P(outscores {comparison.baseline})": comparison.improvement_probabilities,
    }
    columns = {title: column for title, column in all_columns.items() if column}
    rows = [
        [variant, *(format_estimate(*column[variant]) if variant in column else MISSING for column in columns.values())]
        for variant in suite.variants
        if columns
    ]
    caption = (
        "Final scores, after Agarwal et al. 2021, with 95% intervals where there are "
        f"{MIN_SEED_COUNT} seeds or more. These ignore the number of comparisons: rely on the verdicts."
    )
    if comparison.interquartile_means:
        env_titles = ", ".join(map(suite.get_env_title, comparison.normalized_env_ids))
        caption += (
            f" The interquartile mean (IQM) covers {env_titles}. Its stratified bootstrap interval is too narrow with "
            f"few seeds. {_describe_reference_scores(suite)}"
        )
    if any(run.is_stopped_early for run in suite.runs):
        caption += " Some runs stopped before total_steps."
    return Table("aggregates", "Aggregates over environments", caption, ["Variant", *columns], rows)


def create_cost_table(suite: Suite) -> Table:
    rows = []
    for variant, runs in suite.variants.items():
        parameter_counts = format_range([run.result["parameters"] for run in runs])  # depends on the action count
        minutes = fmean(run.result["train_seconds"] for run in runs) / 60
        rows.append([variant, parameter_counts, f"{compute_ms_per_step(runs):#.3g}", format_number(minutes)])
    hardware_notes = set()
    for published in references.get_published_timings() if suite.is_atari else []:
        if common_env_ids := published.values.keys() & suite.env_ids:
            ms_per_step = fmean(published.values[env_id] for env_id in common_env_ids)
            rows.append([published.agent_name, MISSING, format_number(ms_per_step), MISSING])
            hardware_notes.add(f"{published.conditions}; their rows average the environments in common.")
    caption = " ".join(["Wall-clock time of training, averaged over runs.", *sorted(hardware_notes)])
    columns = ["Agent", "Parameters", "ms per step", "Minutes per run"]
    return Table("cost", "Size and speed", caption, columns, rows, measured_row_count=len(suite.variants))


def compute_ms_per_step(runs: Sequence[Run]) -> float:
    return fmean(1000 * run.result["train_seconds"] / run.result["env_steps"] for run in runs)


def create_settings_table(suite: Suite) -> Table:
    all_settings = [run.variant_settings for run in suite.representatives]
    rows = []
    for key in get_differing_keys(all_settings):
        # A key of only some attention classes is listed only if it differs among the variants that read it.
        values = {settings[key] for settings in all_settings if key in settings}
        if key != "attention._target_" and (not is_class_specific(key) or len(values) > 1):
            rows.append([key, *(settings.get(key, MISSING) for settings in all_settings)])
    caption = "The config keys that differ between the variants."
    columns = ["Key", *suite.variants]
    return Table("settings", "Config differences", caption, columns, rows, text_column_count=len(columns))
