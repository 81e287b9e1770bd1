"""The destination and mode of W&B runs. This module imports neither Lightning nor wandb, so validation is fast."""

import os
import re
import secrets
from typing import Any, NamedTuple

from attnrl.config.schema import LoggerConfig
from attnrl.errors import UserError

MAX_NAME_LENGTH = 128  # of a project, a group or a Report
SWEEP_VARIABLES = "WANDB_SWEEP_ID", "WANDB_RUN_ID", "WANDB_SWEEP_PARAM_PATH"  # set by `wandb agent`

_MAX_TAG_LENGTH = 64
_RESERVED_CHARACTERS = "/\\#?%:"
_MODES = "offline", "online", "disabled", "shared", "dryrun", "run"
_DEFAULT_TIMEOUT_SECONDS = 30


class SweepTrial(NamedTuple):
    sweep_id: str
    run_id: str  # the server has created this run already


def get_sweep_trial() -> SweepTrial | None:
    """Return the trial for which `wandb agent` has started this process, if it has."""
    sweep_id, run_id, _ = map(os.environ.get, SWEEP_VARIABLES)
    return SweepTrial(sweep_id, run_id) if sweep_id and run_id else None


def create_run_id() -> str:
    """Return the id of a new run directory, which is also that of its W&B run."""
    trial = get_sweep_trial()
    return trial.run_id if trial else secrets.token_hex(6)


def uses_wandb(cfg: LoggerConfig) -> bool:
    return cfg.name == "wandb" and not cfg._target_


def validate_logger_config(cfg: LoggerConfig) -> None:
    """Raise a `UserError` if `cfg` selects W&B, and W&B would reject it or a `WANDB_*` environment variable."""
    if get_sweep_trial() and cfg.name != "wandb" and not cfg._target_:
        raise UserError(f"With logger={cfg.name}, the sweep of `wandb agent` would get no metric. Use logger=wandb.")
    for tag in cfg.tags:  # `attnrl sync` sends them whatever the logger is
        if not 1 <= len(tag) <= _MAX_TAG_LENGTH:
            raise UserError(f"logger.tags contains {tag!r}. A tag has 1 to {_MAX_TAG_LENGTH} characters.")
    if uses_wandb(cfg):
        validate_name("logger.project", cfg.project)
        validate_name("logger.entity", cfg.entity)
        validate_environment_variables()


def validate_environment_variables() -> None:
    """The client parses these even if an argument overrides them."""
    for variable in ("WANDB_PROJECT", "WANDB_ENTITY"):
        validate_name(variable, os.environ.get(variable))
    if (mode := get_wandb_mode(None)) not in _MODES:
        raise UserError(f"WANDB_MODE={mode} is unknown. Choose offline, online or disabled.")
    for variable in ("WANDB_INIT_TIMEOUT", "WANDB_FINISH_TIMEOUT"):
        get_timeout_seconds(variable)


def validate_name(key: str, name: str | None) -> None:
    """Raise a `UserError` that cites `key` if `name` is set and is not valid for a W&B project or entity."""
    if name and not re.fullmatch(rf"(?!\.+$)[^{re.escape(_RESERVED_CHARACTERS)}]{{1,{MAX_NAME_LENGTH}}}", name):
        raise UserError(
            f"{key}={name} is not a valid W&B name. Use at most {MAX_NAME_LENGTH} characters, "
            f"not only dots, and none of {' '.join(_RESERVED_CHARACTERS)}"
        )


def get_wandb_mode(configured_mode: str | None) -> Any:
    """The default is offline, unless the user has started `wandb agent`, whose sweep needs the results."""
    return configured_mode or os.environ.get("WANDB_MODE") or ("online" if get_sweep_trial() else "offline")


def get_wandb_project(configured_project: str | None) -> str:
    return configured_project or os.environ.get("WANDB_PROJECT") or "attnrl"


def get_timeout_seconds(variable: str) -> float:
    """Return the value of the environment variable `variable`, or the default timeout."""
    try:
        return float(os.environ.get(variable) or _DEFAULT_TIMEOUT_SECONDS)
    except ValueError:
        raise UserError(f"{variable}={os.environ[variable]} is not a number of seconds.") from None
