"""The table that `attnrl eval` prints for several runs: means over seeds, under the report's variant labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from attnrl.analysis.study import Suite, load_study
from attnrl.reporting.formats import MISSING, format_number, format_text_table, to_printable


class RunSummary(NamedTuple):
    env_steps: int
    values: dict[str, float]  # by column title


def format_mean_tables(summaries: Mapping[Path, RunSummary]) -> list[str]:
    """Return a table for each training protocol. `summaries` are by run directory; unfinished runs are omitted."""
    suites = load_study(list(summaries)).suites if summaries else []
    return [table for suite in suites if (table := _format_suite(suite, summaries))]


def _format_suite(suite: Suite, summaries: Mapping[Path, RunSummary]) -> str:
    groups = {}
    for key, runs in suite.run_groups.items():
        # A continued run is also in the suite of its archived result, whose weights were not evaluated.
        if run_values := [
            {"final evaluation": run.result["eval"]["mean"]} | summary.values
            for run in runs
            if (summary := summaries[run.directory.path]).env_steps == run.result["env_steps"]
        ]:
            groups[key] = run_values
    if not groups:
        return ""
    titles = list(dict.fromkeys(title for run_values in groups.values() for title in run_values[0]))
    rows = [["trained on", "variant", "seeds", *titles]]
    for (env_id, variant), run_values in groups.items():
        means = [_format_mean([values[title] for values in run_values if title in values]) for title in titles]
        rows.append([suite.get_env_title(env_id), variant, str(len(run_values)), *means])
    table = format_text_table(rows, "<<".ljust(len(rows[0]), ">"))
    return f"Trained on {to_printable(suite.title)}. Mean ± standard deviation over seeds:\n{table}"


def _format_mean(values: Sequence[float]) -> str:
    if len(values) < 2:
        return format_number(values[0]) if values else MISSING
    mean, std = fmean(values), stdev(values)
    magnitude = max(abs(mean), std)
    return f"{format_number(mean, magnitude)} ± {format_number(std, magnitude)}"
