"""Hydra overrides for the evaluation of a trained agent."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, cast

from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from attnrl.config.parsing import parse_config
from attnrl.config.schema import Config, EnvConfig
from attnrl.envs.atari_ids import parse_atari_id
from attnrl.errors import UserError
from attnrl.inference.agent import TrainedAgent
from attnrl.inference.compatibility import describe_incompatibilities
from attnrl.sweeps.override_validation import to_user_error
from attnrl.sweeps.overrides import normalize_override, parse_override
from attnrl.training.resolution import read_group_option, resolve_env

# An Atari option of the env group sets all of these keys. Its `id` is only the default game, and is ignored.
_ATARI_PROTOCOL_DEFAULTS = {"name": "atari", "sticky_actions": 0.0, "noop_max": EnvConfig.noop_max, "wrappers": []}


def build_evaluation_config(agent: TrainedAgent, overrides: Sequence[str]) -> Config:
    """Return the agent's config with `overrides` applied and its env resolved, if that env is compatible."""
    cfg = apply_overrides(agent.config, overrides)
    if differences := describe_incompatibilities(agent.spec, resolve_env(cfg.env)):
        raise UserError(
            f"{' '.join(overrides)} gives {'; '.join(differences)}. "
            "Choose an environment with the observations and the actions of training."
        )
    return cfg


def apply_overrides(trained: Config, overrides: Sequence[str]) -> Config:
    """Return a copy of `trained`. `eval.seed` defaults to the one after that of the final evaluation."""
    settings = OmegaConf.create(asdict(trained))
    settings.eval.seed += 1
    try:
        parsed_overrides = [parse_override(normalize_override(override)) for override in overrides]
    except HydraException as error:
        raise to_user_error(error) from None
    # These two imply the values of other keys, over which an explicit key takes precedence.
    precedence = {"env": 0, "env.id": 1}
    for override in sorted(parsed_overrides, key=lambda override: precedence.get(override.key_or_group, 2)):
        try:
            _apply_override(settings, override)
        except (OmegaConfBaseException, ValueError, TypeError) as error:
            raise UserError(f"{override.input_line} cannot be applied: {str(error).splitlines()[0]}.") from None
    return parse_config(cast(dict[str, Any], OmegaConf.to_container(settings)))


def _apply_override(settings: DictConfig, override: Override) -> None:
    if override.is_sweep_override():
        raise UserError(f"{override.input_line} is a sweep. Run `attnrl eval` once for each value.")
    key, value = override.key_or_group, override.value()
    if key == "env":
        _apply_env_option(settings.env, str(value))
    elif key == "eval.every_steps":
        raise UserError("eval.every_steps applies during training. Pass it to `attnrl train`.")
    elif not key.startswith(("eval.", "env.")):
        raise UserError(f"{override.input_line} cannot change after training. Set only eval.* and env.* keys.")
    elif override.is_delete() and key.startswith("env.options."):
        del settings.env.options[key.removeprefix("env.options.")]
    else:
        if key == "eval.episodes":
            settings.eval.round_steps = None  # it would take precedence
        if key == "env.id" and settings.env.backend == "ale" and parse_atari_id(str(value)).version:
            settings.env.sticky_actions = None  # a full id, such as ALE/Pong-v5, implies it
        OmegaConf.update(settings, key, value)


def _apply_env_option(env: DictConfig, option: str) -> None:
    """Replace the Atari protocol, and keep the game and the preprocessing."""
    if env.backend == "ale" and (protocol := _read_atari_protocol(option)):
        for key, value in protocol.items():
            env[key] = value
    elif option != env.name:
        remedy = "an Atari option such as env=atari_sticky" if env.backend == "ale" else "env.options or env.wrappers"
        raise UserError(f"env={option} does not apply to a run of env={env.name}. Set env.id, {remedy}.")


def _read_atari_protocol(option: str) -> dict[str, Any] | None:
    """Return None unless `option` is `atari`, or a built-in option that extends it."""
    if option == "atari":
        return _ATARI_PROTOCOL_DEFAULTS
    try:
        values = read_group_option("env", option)
    except OSError:
        return None
    return _ATARI_PROTOCOL_DEFAULTS | values if "atari" in values.pop("defaults", ()) else None
