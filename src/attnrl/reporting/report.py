"""A report: its tables and figures in reading order, and the files that contain them."""

import base64
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from attnrl.analysis.comparison import Comparison, compare_variants
from attnrl.analysis.study import Study, load_study
from attnrl.analysis.suite_warnings import get_suite_warnings
from attnrl.config.identity import to_directory_name
from attnrl.reporting import appendix, tables
from attnrl.reporting.figures import Plot, render_plots
from attnrl.reporting.formats import Table, format_csv
from attnrl.reporting.style import LineStyle, assign_line_styles
from attnrl.reporting.summary import CONDITION_COLUMNS, SUMMARY_COLUMNS, summarize_suites
from attnrl.reporting.verdict_table import create_verdict_table
from attnrl.storage.files import validate_contained

_MANIFEST_NAME = ".files"  # lists what the previous report wrote, so that the next one deletes nothing else
_SUBDIRECTORIES = "tables", "figures"


@dataclass(kw_only=True)
class Section:
    """The part of a report about one suite."""

    comparison: Comparison
    suffix: str  # of its file names
    warnings: list[str]
    verdict_table: Table
    score_tables: list[Table]
    detail_tables: list[Table]
    plots: list[Plot] = field(default_factory=list)
    attention_images: list[appendix.AttentionImage] = field(default_factory=list)

    @property
    def tables(self) -> list[Table]:
        return [table for table in [self.verdict_table, *self.score_tables, *self.detail_tables] if table.rows]

    def get_path_stem(self, item: Table | Plot) -> str:
        """Return the path of `item` relative to the output directory, without an extension."""
        subdirectory = "tables" if isinstance(item, Table) else "figures"
        return f"{subdirectory}/{to_directory_name(item.name)}{self.suffix}"


@dataclass
class Report:
    title: str
    study: Study
    line_styles: dict[str, LineStyle]  # by variant
    sections: list[Section]

    @property
    def excluded_table(self) -> Table:
        caption = "No table or figure includes these runs. If one variant fails more often, its scores are biased."
        columns = ["Run", "State", "Reason"]
        return Table("excluded", "Excluded runs", caption, columns, self.study.excluded_runs, text_column_count=3)

    def get_summary(self) -> tuple[list[str], list[dict[str, Any]]]:
        """Return the columns of summary.csv, and a row for each environment and variant of each suite."""
        return summarize_suites(self.study.suites, SUMMARY_COLUMNS)

    def write_files(self, output_directory: Path) -> None:
        validate_contained(output_directory, *_SUBDIRECTORIES, "wandb")
        contents = dict(self._render_files())
        contents[_MANIFEST_NAME] = "".join(f"{name}\n" for name in contents)
        _delete_previous_files(output_directory)
        for name, content in contents.items():
            path = output_directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # it may be a symbolic link
            path.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)

    def _render_files(self) -> Iterator[tuple[str, str | bytes]]:
        yield "summary.csv", format_csv(*self.get_summary())
        suites = [section.comparison.suite for section in self.sections]
        if condition_suites := [suite for suite in suites if suite.condition]:
            yield "conditions.csv", format_csv(*summarize_suites(condition_suites, CONDITION_COLUMNS))
        for section in self.sections:
            for table in section.tables:
                yield f"{section.get_path_stem(table)}.md", table.to_markdown()
                yield f"{section.get_path_stem(table)}.tex", table.to_latex()
            for plot in section.plots:
                yield f"{section.get_path_stem(plot)}.png", plot.png
                yield f"{section.get_path_stem(plot)}.pdf", plot.pdf
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
        environment.filters["to_data_url"] = lambda png: "data:image/png;base64," + base64.b64encode(png).decode()
        template = (files("attnrl.reporting") / "assets" / "report.html").read_text("utf-8")
        yield "index.html", environment.from_string(template).render(report=self)


def build_report(
    directories: Sequence[Path],
    baseline: str | None = None,
    total_steps: Collection[int] = (),
    contrasts: Sequence[str] = (),
    listed_contrasts: Sequence[str] = (),
) -> Report:
    """The arguments are those of `load_study` and `compare_variants`."""
    study = load_study(directories, total_steps)
    comparisons = compare_variants(study, baseline, contrasts, listed_contrasts)
    line_styles = assign_line_styles(study.runs)
    suffixes = _create_suffixes(study, comparisons)
    sections = [
        _build_section(comparison, suffix, line_styles)
        for comparison, suffix in zip(comparisons, suffixes, strict=True)
    ]
    title = ", ".join(dict.fromkeys(directory.resolve().name for directory in directories))
    return Report(title, study, line_styles, sections)


def _create_suffixes(study: Study, comparisons: Sequence[Comparison]) -> Iterator[str]:
    """A condition's suffix extends that of its training suite, so that an evaluation renames no file of the latter."""
    suite_number = 0
    condition_number = 0
    for comparison in comparisons:
        if comparison.suite.condition:
            condition_number += 1
        else:
            suite_number += 1
            condition_number = 0
        suite_suffix = f"-{suite_number}" if len(study.suites) > 1 else ""
        yield f"{suite_suffix}-eval{condition_number}" if condition_number else suite_suffix


def _build_section(comparison: Comparison, suffix: str, line_styles: dict[str, LineStyle]) -> Section:
    suite = comparison.suite
    evaluation_metrics = ["score", *suite.extra_metrics]
    section = Section(
        comparison=comparison,
        suffix=suffix,
        warnings=get_suite_warnings(suite),
        verdict_table=create_verdict_table(comparison),
        score_tables=[table for metric in evaluation_metrics for table in tables.create_metric_tables(suite, metric)],
        detail_tables=[tables.create_difference_table(comparison)],
    )
    if not suite.condition:
        section.plots = render_plots(comparison, line_styles)
        section.attention_images = appendix.load_attention_images(suite)
        section.detail_tables += [
            *tables.create_metric_tables(suite, "area"),
            tables.create_aggregate_table(comparison),
            tables.create_cost_table(suite),
            tables.create_settings_table(suite),
            appendix.create_evaluation_table(suite),
            appendix.create_faithfulness_table(suite),
        ]
    return section


def _delete_previous_files(output_directory: Path) -> None:
    """Delete the previous report's tables and figures, so that no stale one remains."""
    manifest_path = output_directory / _MANIFEST_NAME
    previous_names = manifest_path.read_text("utf-8", "replace").splitlines() if manifest_path.is_file() else []
    for pattern in "conditions.csv", *(f"{subdirectory}/*" for subdirectory in _SUBDIRECTORIES):
        for path in output_directory.glob(pattern):
            if str(path.relative_to(output_directory)) in previous_names:
                path.unlink()
