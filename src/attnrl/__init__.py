"""Ablation studies of attention in deep reinforcement learning.

Each function imports its libraries when it is called, so that `import attnrl` and `attnrl --help` are instant.
"""

from __future__ import annotations  # or `inspect.signature(load)` would evaluate the names below

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from os import PathLike
    from pathlib import Path
    from typing import Any

    from pandas import DataFrame

    from attnrl.inference.agent import TrainedAgent


def train(
    overrides: Iterable[str] | Mapping[str, Any] = (),
    multirun: bool = False,
    config_dir: str | PathLike[str] | None = None,
) -> Path:
    """Run `attnrl train` in this process. Like the command, it resumes an interrupted run and skips a finished one.

    Args:
        overrides: As on the command line, such as `["env=catch", "seed=2"]`, or a mapping from key to value.
            A value may be a class. Under `multirun`, a list, tuple or range holds the values to sweep.
        multirun: Runs a sweep, as `-m` does.
        config_dir: A directory with additional config groups, as `--config-dir`.

    Returns:
        The absolute path of the run directory, or of the sweep directory.

    Raises:
        UserError: The input is invalid, or a job of the sweep failed.
        KeyboardInterrupt: Ctrl-C stopped the run, after its checkpoint was saved.
    """
    from attnrl.sweeps.arguments import to_command_line
    from attnrl.sweeps.command import train_in_process

    return train_in_process(to_command_line(overrides, multirun, config_dir))


def load(run: str | PathLike[str], seed: int = 0) -> TrainedAgent:
    """Return the agent of a run directory, or of one checkpoint file. `seed` seeds its action selection."""
    from attnrl.inference.agent import TrainedAgent

    return TrainedAgent.load(run, seed)


def load_results(directory: str | PathLike[str], curves: bool = False, evaluations: bool = False) -> DataFrame:
    """Return one row per run in or below `directory`, or with `curves` one row per run and curve point.

    With `evaluations`, the rows are the conditions of `attnrl eval`, and the curves are those of `eval.every_steps`.
    """
    from attnrl.analysis import results

    return results.load_results(directory, curves=curves, evaluations=evaluations)
