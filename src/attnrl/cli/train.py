"""`attnrl train`: one run, or with -m a sweep."""

import sys
from collections.abc import Sequence

from attnrl.sweeps.command import execute_command


def main(arguments: Sequence[str]) -> None:
    if execute_command(arguments).unfinished_runs:
        sys.exit(1)
