"""Commands of `wandb agent`, which passes each parameter of a trial as `--KEY=VALUE`, in Python's notation."""

import ast
import os
from contextlib import suppress
from typing import Any

from attnrl.config.identity import flatten_settings, to_directory_name
from attnrl.loggers.wandb_settings import SweepTrial
from attnrl.sweeps.overrides import quote_value

_DEFAULT_PARENT_DIRECTORY = "outputs/${directory_name:${study}}"


def parse_parameter(parameter: str) -> dict[str, Any]:
    """Return the values of `KEY=VALUE` by key. A scalar other than None stays a string, which Hydra parses."""
    key, _, text = parameter.partition("=")
    with suppress(ValueError, SyntaxError, TypeError):
        if (value := ast.literal_eval(text)) is None or isinstance(value, list | dict):
            return flatten_settings({key: value})  # the agent passes nested parameters as one dict
    return {key: text}


def add_trial_overrides(overrides: list[str], trial: SweepTrial) -> list[str]:
    """Give `trial` a directory of its own, and store the sweep's project and entity, which `attnrl sync` reads.

    A `hydra.run.dir` in `overrides` is the same for all trials, so it becomes their parent directory.
    """
    subdirectory = f"{to_directory_name(f'sweep-{trial.sweep_id}')}/{to_directory_name(trial.run_id)}"
    texts = {key: text.strip("'\"") for key, _, text in (override.partition("=") for override in overrides)}
    values = {
        "hydra.run.dir": f"{texts.get('hydra.run.dir', _DEFAULT_PARENT_DIRECTORY)}/{subdirectory}",
        "logger.project": os.environ.get("WANDB_PROJECT"),
        "logger.entity": os.environ.get("WANDB_ENTITY"),
    }
    return [*overrides, *(f"{key}={quote_value(value)}" for key, value in values.items() if value)]
