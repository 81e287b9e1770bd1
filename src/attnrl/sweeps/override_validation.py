"""Translating Hydra's errors, and rejecting input that Hydra would accept but ignore."""

import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from attnrl.config.parsing import describe_config_error
from attnrl.errors import UserError, format_suggestion
from attnrl.sweeps.composition import CONFIG_PACKAGE

_REQUIRED_GROUPS = "algo", "attention", "env", "logger", "model", "optimizer", "trainer"
_MODE_FLAGS = "-m", "--multirun", "--run", "-c", "--cfg", "-i", "--info"


def to_user_error(error: HydraException | OmegaConfBaseException) -> UserError:
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        if (group, option) == ("hydra/sweeper", "optuna"):
            return UserError(
                "hydra/sweeper=optuna is not installed. Run `pip install -e '.[optuna]'` in attnrl's clone."
            )
        fix = format_suggestion(option, error.options)
        if not fix and group == "env":
            fix = f" For an environment id, write env.id={option}."
        return UserError(f"{group}={option} is unknown.{fix} The options are {', '.join(error.options)}.")
    if isinstance(error, OverrideParseException):
        return UserError(f"Cannot parse the override {error.override}. Write KEY=VALUE.")
    cause: BaseException | None = error
    while cause and not isinstance(cause, OmegaConfBaseException):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, OmegaConfBaseException):
        file = re.match(r"In '(.*?)': ", str(error))
        return UserError((f"{file[1]}.yaml: " if file else "") + describe_config_error(cause))
    if sweep := re.match(r"Ambiguous value for argument '(.*)'", str(error)):
        return UserError(f"{sweep[1]} is a sweep. Add -m, or write a list as [a,b] and a number without commas.")
    return UserError(" ".join(str(error).split("\n\n")[0].split()))


def validate_flags(flags: list[str]) -> None:
    modes = [flag for flag in flags if flag.partition("=")[0] in _MODE_FLAGS]
    if len(modes) > 1:
        raise UserError(
            f"{' and '.join(modes)} are mutually exclusive. --cfg and --info describe one job: "
            "omit -m, and give each key one value."
        )


def validate_override(override: str) -> None:
    if (group := override.partition("=")[0].removeprefix("~")) in _REQUIRED_GROUPS and override.startswith("~"):
        fix = f"Write {group}=none" if group in ("logger", "attention") else "Omit it for the default"
        raise UserError(f"{override} removes a group that every run needs. {fix}.")
    key, _, value = override.lstrip("+").partition("=")
    group, _, name = key.partition(".")
    if group in _REQUIRED_GROUPS and name == "name":  # it would relabel the run, and change nothing
        options = sorted(file.name.removesuffix(".yaml") for file in (files(CONFIG_PACKAGE) / group).iterdir())
        fix = f"Write {group}={value}" if value in options else f"Choose {group}= from {', '.join(options)}"
        if group == "env":
            fix += f". For an id, write env.id={value}"
        raise UserError(f"{key} is only a label. {fix}.")
    if key in _REQUIRED_GROUPS and "null" in value.lower().split(","):
        fix = f" For none, write {key}=none." if key in ("logger", "attention") else ""
        raise UserError(f"{key}=null is not an option. For the default, omit it.{fix}")


def validate_eval_overrides(settings: Mapping[str, Any], overrides: Sequence[str]) -> None:
    has_rounds = settings.get("eval", {}).get("round_steps")
    if has_rounds and any(override.startswith("eval.episodes=") for override in overrides):
        raise UserError("eval.episodes has no effect while eval.round_steps is set. Add eval.round_steps=null.")


def validate_config_sources(cfg: DictConfig) -> None:
    for source in cfg.hydra.runtime.config_sources:
        if source.provider == "command-line":
            _validate_config_directory(Path(source.path))


def _validate_config_directory(directory: Path) -> None:
    """Hydra would silently prefer a built-in file to the user's file of the same name."""
    for file in sorted([*directory.glob("config.yaml"), *directory.glob("*/*.yaml")]):
        builtin_file = files(CONFIG_PACKAGE) / str(file.relative_to(directory))
        if builtin_file.is_file() and builtin_file.read_bytes() != file.read_bytes():
            fix = "Rename it" if file.parent != directory else "Make it experiment/NAME.yaml"
            raise UserError(f"{file} has the name of a built-in option, and would be ignored. {fix}.")
