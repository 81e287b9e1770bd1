"""Each contrast's verdicts, effect size and network sizes, as a table and as lines for the console."""

import math
from statistics import fmean
from typing import Literal

from attnrl.analysis.comparison import Comparison, get_samples
from attnrl.analysis.contrasts import Contrast
from attnrl.analysis.effect_size import to_standardized_difference
from attnrl.analysis.references import get_metric_title
from attnrl.analysis.study import Suite
from attnrl.analysis.verdicts import SIGNIFICANCE_LEVEL, Verdict
from attnrl.reporting.formats import MISSING, Table, format_count

_CAPTION = (
    "Rank-sum tests over runs, stratified by environment. The p-values have Holm's correction over the report's tests "
    "{family}, so the probability of any false verdict among them is at most {level:.0%}. The effect size is the "
    "probability that a treatment run has a higher final score than a control run, averaged over the environments: 50% "
    "is no effect. Its 95% interval is uncorrected, and gains above it are ruled out; SD is the same bound in standard "
    "deviations between runs, for normal scores. Sizes are treatment / control, and FLOPs are for one forward pass."
)


def create_verdict_table(comparison: Comparison) -> Table:
    suite = comparison.suite
    contrasts = comparison.contrasts
    text_columns = {"Contrast": list(map(_format_contrast, contrasts))}
    for metric in suite.primary_metrics:
        text_columns[get_metric_title(metric)] = [
            _format_verdict(comparison.verdicts[contrast, metric]) for contrast in contrasts
        ]
    number_columns = {
        "Effect size": [_format_effect_size(comparison, contrast) for contrast in contrasts],
        "Gain ruled out": [_format_excluded_gain(comparison, contrast) for contrast in contrasts],
        "Parameters": [_format_sizes(suite, contrast, "parameters") for contrast in contrasts],
        "FLOPs": [_format_sizes(suite, contrast, "flops") for contrast in contrasts],
        "Envs": [str(len(get_samples(suite, contrast)[0])) for contrast in contrasts],
    }
    columns = text_columns | {title: texts for title, texts in number_columns.items() if set(texts) != {MISSING}}
    rows = list(zip(*columns.values(), strict=True))
    family = "under all evaluation conditions" if suite.condition else "under all training protocols"
    caption = _CAPTION.format(family=family, level=SIGNIFICANCE_LEVEL)
    return Table("verdicts", "Verdicts", caption, list(columns), rows, text_column_count=len(text_columns))


def describe_contrast(comparison: Comparison, contrast: Contrast) -> list[str]:
    """Return a line with the verdicts, and one with the effect size and the network sizes."""
    suite = comparison.suite
    verdicts = [
        f"{get_metric_title(metric).lower()} {_format_verdict(comparison.verdicts[contrast, metric])}"
        for metric in suite.primary_metrics
    ]
    details = {
        "probability of improvement {}": _format_effect_size(comparison, contrast),
        "gain ruled out: {}": _format_excluded_gain(comparison, contrast),
        "{} parameters": _format_sizes(suite, contrast, "parameters"),
        "{} FLOPs": _format_sizes(suite, contrast, "flops"),
    }
    return [
        f"{_format_contrast(contrast)}: {'; '.join(verdicts)}",
        "; ".join(template.format(text) for template, text in details.items() if text != MISSING),
    ]


def _format_contrast(contrast: Contrast) -> str:
    return f"{contrast.treatment} against {contrast.control}"


def _format_verdict(verdict: Verdict) -> str:
    if verdict.required_seed_count:
        return f"{verdict.outcome} (needs {verdict.required_seed_count})"
    if math.isnan(verdict.p_value):
        return verdict.outcome
    if verdict.p_value < 0.001:
        return f"{verdict.outcome} (p < 0.001)"
    return f"{verdict.outcome} (p = {verdict.p_value:.2g})"


def _format_effect_size(comparison: Comparison, contrast: Contrast) -> str:
    size = comparison.effect_sizes.get(contrast)
    if size is None or math.isnan(size.high):  # without its interval, 100% from one seed would mislead
        return MISSING
    return f"{size.value:.0%} [{size.low:.0%}, {size.high:.0%}]"


def _format_excluded_gain(comparison: Comparison, contrast: Contrast) -> str:
    """Return the gains above the effect size's interval, unless the verdict on the final score is significant."""
    size = comparison.effect_sizes.get(contrast)
    if size is None or math.isnan(size.high) or comparison.verdicts[contrast, "score"].is_significant:
        return MISSING
    if size.high <= 0.5:
        return "any"
    if round(size.high, 2) == 1:
        return "none"
    return f"above {size.high:.0%} ({to_standardized_difference(size.high):.2g} SD)"


def _format_sizes(suite: Suite, contrast: Contrast, name: Literal["parameters", "flops"]) -> str:
    """Return the treatment's and the control's mean over their common environments, whose action counts differ."""
    env_ids = [env_id for env_id in suite.env_ids if all(suite.get_runs(env_id, variant) for variant in contrast)]
    texts = []
    for variant in contrast:
        sizes = [
            [size for run in suite.get_runs(env_id, variant) if (size := run.result.get(name))] for env_id in env_ids
        ]
        texts.append(format_count(fmean(map(fmean, sizes))) if sizes and all(sizes) else MISSING)
    return MISSING if set(texts) == {MISSING} else " / ".join(texts)
