"""Writing a report, and printing its verdicts and warnings."""

from collections.abc import Collection, Sequence
from pathlib import Path

from attnrl.errors import UserError
from attnrl.reporting.formats import to_printable
from attnrl.reporting.report import Section, build_report
from attnrl.reporting.verdict_table import describe_contrast
from attnrl.storage.files import validate_contained


def write_report(
    directories: Sequence[Path],
    baseline: str | None,
    output_path: Path | None,
    publish_to_wandb: bool,
    total_steps: Collection[int] = (),
    contrasts: Sequence[str] = (),
    listed_contrasts: Sequence[str] = (),
) -> None:
    """Write the report on the runs in `directories` to `output_path`, by default report/ in the first of them."""
    report = build_report(directories, baseline, total_steps, contrasts, listed_contrasts)
    if output_path is None:
        validate_contained(directories[0], "report")
        output_path = directories[0] / "report"
    try:
        report.write_files(output_path)
    except OSError as error:
        raise UserError(
            f"Cannot write the report to {output_path}: {error.strerror}. Choose a directory with --out."
        ) from None
    for section in report.sections:
        _print_section(section)
    run_counts = f"{len(report.study.runs)} finished, {len(report.study.excluded_runs)} excluded"
    print(f"\nReport ({run_counts}): {output_path / 'index.html'}", flush=True)
    if publish_to_wandb:
        from attnrl.reporting.wandb_report import publish_report  # W&B is slow to import

        print(publish_report(report, output_path))


def _print_section(section: Section) -> None:
    if section.verdict_table.rows or section.warnings:
        print("\n" + to_printable(section.comparison.suite.title))
    for contrast in section.comparison.contrasts:
        print("  " + "\n    ".join(map(to_printable, describe_contrast(section.comparison, contrast))))
    for warning in section.warnings:
        print(f"  {to_printable(warning)}")
