"""`attnrl report`: tables, figures and verdicts for the runs in some directories."""

from collections.abc import Sequence
from pathlib import Path

from attnrl.reporting.console import write_report


def main(
    directories: Sequence[Path],
    baseline: str | None,
    output_path: Path | None,
    wandb: bool,
    total_steps: list[int],
    contrasts: Sequence[str] = (),
) -> None:
    write_report(directories, baseline, output_path, wandb, total_steps, contrasts)
