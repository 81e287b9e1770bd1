"""The rows of summary.csv and conditions.csv."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from attnrl.analysis import references
from attnrl.analysis.conditions import DROP_METRIC
from attnrl.analysis.statistics import compute_standard_error
from attnrl.analysis.study import Suite
from attnrl.reporting.tables import compute_ms_per_step

_SCORE_COLUMNS = "seeds", "mean", "std", "standard_error", "min", "max"
SUMMARY_COLUMNS = [
    *("game", "variant", *_SCORE_COLUMNS, "area", "human_normalised", "random", "human"),
    *("total_steps", "protocol", "parameters", "ms_per_step", "stopped_early", "flops"),
]
CONDITION_COLUMNS = ["game", "variant", "condition", *_SCORE_COLUMNS, DROP_METRIC, "total_steps", "protocol"]


def summarize_suites(suites: Sequence[Suite], columns: Sequence[str]) -> tuple[list[str], list[dict[str, Any]]]:
    """Return `columns` followed by the other metrics, and a row for each environment and variant of each suite."""
    all_columns = dict.fromkeys([*columns, *(name for suite in suites for name in suite.extra_metrics)])
    return list(all_columns), [row for suite in suites for row in _create_rows(suite)]


def _create_rows(suite: Suite) -> Iterator[dict[str, Any]]:
    for (env_id, variant), runs in suite.run_groups.items():
        scores = suite.get_final_values(env_id, variant)
        metrics = {name: suite.get_final_values(env_id, variant, name) for name in ["area", *suite.extra_metrics]}
        row = {name: values.mean() for name, values in metrics.items() if len(values)} | {
            "game": env_id,
            "variant": variant,
            "condition": " ".join(suite.condition),
            "seeds": len(runs),
            "mean": scores.mean(),
            "std": compute_standard_error(scores) * np.sqrt(len(runs)),
            "standard_error": compute_standard_error(scores),
            "min": scores.min(),
            "max": scores.max(),
            "total_steps": suite.total_steps,
            "protocol": " ".join(suite.protocol_overrides),
            "parameters": runs[0].result["parameters"],
            "flops": runs[0].result.get("flops"),
            "ms_per_step": compute_ms_per_step(runs),
            "stopped_early": sum(run.is_stopped_early for run in runs),
        }
        if suite.has_reference_scores and env_id in references.get_human_scores():
            row["human_normalised"] = references.normalize_scores(env_id, scores).mean()
            row["random"] = references.get_random_scores()[env_id]
            row["human"] = references.get_human_scores()[env_id]
        yield row
