"""From a command line or the arguments of `attnrl.train` to the arguments that Hydra receives."""

import os
import shlex
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from attnrl.config.external_names import suggest_equivalent_key
from attnrl.errors import UserError
from attnrl.loggers.wandb_settings import get_sweep_trial
from attnrl.sweeps.override_validation import validate_flags, validate_override
from attnrl.sweeps.overrides import normalize_override, quote_value
from attnrl.sweeps.wandb_agent import add_trial_overrides, parse_parameter

HYDRA_LONG_FLAGS = (
    *("--help", "--hydra-help", "--version", "--cfg", "--resolve", "--package", "--run", "--multirun", "--info"),
    *("--shell-completion", "--config-path", "--config-name", "--config-dir", "--experimental-rerun"),
)

_FLAGS_WITH_VALUE = "--config-dir", "-cd", "--config-path", "-cp", "--config-name", "-cn"
_MULTIRUN_FLAGS = "-m", "--multirun"


def to_hydra_arguments(arguments: Iterable[str]) -> list[str]:
    """Validate and normalize `arguments`. The overrides come first, because Hydra requires them to be adjacent."""
    overrides, flags = _split_arguments(arguments)
    validate_flags(flags)
    for flag in filter(_is_unknown_long_flag, flags):
        key = flag.removeprefix("--")
        raise UserError(f"Unknown flag {flag}.{suggest_equivalent_key(key)} Set a key with KEY=VALUE.")
    trial = get_sweep_trial()
    if trial and not set(_MULTIRUN_FLAGS).isdisjoint(flags):
        raise UserError("A trial of `wandb agent` is one run. Remove -m from the sweep's command.")
    overrides = [
        _quote_notes(converted)
        for override in overrides
        for converted in (_convert_parameter(override) if trial or override.startswith("--") else [override])
    ]
    if trial:
        overrides = add_trial_overrides(overrides, trial)
    for override in overrides:
        validate_override(override)
    return [*map(normalize_override, overrides), *_make_config_path_absolute(flags)]


def to_command_line(
    overrides: Iterable[str] | Mapping[str, Any], multirun: bool, config_dir: str | os.PathLike[str] | None
) -> list[str]:
    """Return the command line that is equivalent to a call of `attnrl.train`."""
    if isinstance(overrides, Mapping):
        arguments = [f"{key}={_format_values(value, multirun)}" for key, value in overrides.items()]
    else:
        arguments = shlex.split(overrides) if isinstance(overrides, str) else list(map(str, overrides))
    if multirun and set(_MULTIRUN_FLAGS).isdisjoint(arguments):
        arguments.append("--multirun")
    if config_dir is not None:
        arguments += ["--config-dir", os.fspath(config_dir)]
    # argparse would exit on these errors.
    flags = iter(_split_arguments(arguments)[1])
    for flag in flags:
        if flag in _FLAGS_WITH_VALUE:
            if next(flags, "-").startswith("-"):
                raise UserError(f"{flag} needs a value.")
        elif flag not in _MULTIRUN_FLAGS and flag.partition("=")[0] not in _FLAGS_WITH_VALUE:
            raise UserError(f"attnrl.train does not accept {flag}. Write KEY=VALUE, -m or --config-dir DIRECTORY.")
    return arguments


def _split_arguments(arguments: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the overrides, and the flags with their values."""
    overrides: list[str] = []
    flags: list[str] = []
    for previous, argument in pairwise(["", *arguments]):
        is_parameter = "=" in argument and _is_unknown_long_flag(argument)  # --KEY=VALUE
        is_flag = (argument.startswith("-") and not is_parameter) or previous in _FLAGS_WITH_VALUE
        is_override = not is_flag and ("=" in argument or argument.startswith("~"))
        (overrides if is_override else flags).append(argument)
    return overrides, flags


def _is_unknown_long_flag(argument: str) -> bool:
    """Hydra's parser also accepts a prefix of a flag."""
    name = argument.partition("=")[0]
    return name.startswith("--") and not any(flag.startswith(name) for flag in HYDRA_LONG_FLAGS)


def _convert_parameter(parameter: str) -> list[str]:
    """Return the overrides for a parameter as `wandb agent` prints it."""
    if "=" not in parameter:
        return [parameter]
    values = parse_parameter(parameter.removeprefix("--"))
    return [f"{key}={_format_values(value, multirun=False)}" for key, value in values.items()]


def _quote_notes(override: str) -> str:
    """`logger.notes` is free text, in which Hydra would read a comma as a sweep."""
    key, _, value = override.partition("=")
    is_plain_text = key == "logger.notes" and value != "null" and not value.startswith(("'", '"'))
    return f"{key}={quote_value(value)}" if is_plain_text else override


def _make_config_path_absolute(flags: list[str]) -> list[str]:
    """Hydra would resolve a relative --config-path inside the attnrl package."""
    flags = [part for flag in flags for part in (flag.split("=", 1) if flag.startswith("--config-path=") else [flag])]
    return [
        str(Path(flag).absolute()) if previous in ("--config-path", "-cp") and "://" not in flag else flag
        for previous, flag in pairwise(["", *flags])
    ]


def _format_values(value: Any, multirun: bool) -> str:
    """A string is taken as typed on the command line. Under `multirun` a sequence lists the values to sweep."""
    if isinstance(value, str):
        return value
    if multirun and isinstance(value, list | tuple | range):
        return ",".join(map(_format_value, value))
    return _format_value(value)


def _format_value(value: Any) -> str:
    match value:
        case None:
            return "null"
        case type():
            return f"{value.__module__}.{value.__qualname__}"
        case str() | os.PathLike():
            text = os.fspath(value)
            return text if text.isidentifier() and text.isascii() else quote_value(text)
        case Mapping():
            return "{" + ",".join(f"{key}:{_format_value(item)}" for key, item in value.items()) + "}"
        case list() | tuple() | range():
            return "[" + ",".join(map(_format_value, value)) + "]"
    return str(value)
