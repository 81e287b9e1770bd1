"""`attnrl status`: each run's state, progress and score."""

from collections.abc import Sequence
from pathlib import Path

from attnrl.reporting.status import print_status


def main(directories: Sequence[Path]) -> None:
    print_status(directories)
