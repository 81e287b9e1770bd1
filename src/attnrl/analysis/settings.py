"""A stored config as flat text values, and which of its keys define a protocol or a variant."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, fields
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

import yaml

from attnrl.config import schema
from attnrl.config.attention_keys import drop_unused_keys
from attnrl.config.identity import defines_experiment, flatten_settings

type Settings = dict[str, str]  # dotted keys, with the values in command-line syntax

# The defaults of these follow from the environment.
ENV_DEPENDENT_KEYS = (
    "algo.reward_scale",
    "env.frame_size",
    "env.frame_stack",
    "env.image_layout",
    "env.observation_keys",
    "env.action_masks",
)
# `precision=auto` depends on the hardware, and `algo.workers` counts threads unless `algo.asynchronous` is set.
HARDWARE_DEPENDENT_KEYS = "algo.workers", "precision"

EQUALIZED_SUFFIX = " equalized"  # of the architecture of a run with `attention.equalize`

# These `env.*` keys belong to the agent, not to the task.
_PREPROCESSING_KEYS = (*ENV_DEPENDENT_KEYS, "env.crop_top", "env.crop_bottom", "env.screen_height")
# These define neither a protocol nor a variant.
_IGNORED_KEYS = "seed", "env.id", "env.name", "env.native_vector", "eval.seed", "eval.std_last", "eval.every_steps"
_SIZED_KEYS = "model.hidden_size", "model.dense_size"  # `model.parameter_count` resolves them for each environment
_TRANSFORMER_KEYS = "model.memory_steps", "model.memory_heads"
_MUON_KEYS = "optimizer.muon_scale", "optimizer.muon_momentum"
_SECTION_CLASSES = {
    "env": schema.EnvConfig,
    "eval": schema.EvalConfig,
    "model": schema.ModelConfig,
    "attention": schema.AttentionConfig,
    "algo": schema.AlgorithmConfig,
    "optimizer": schema.OptimizerConfig,
}


def format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


def to_settings(flat_config: Mapping[str, Any]) -> Settings:
    """Return the keys that the run reads. A user's class replaces the name of the built-in option that it overrides."""
    settings = drop_unused_keys({key: format_value(value) for key, value in flat_config.items()})
    class_paths = {group: settings[f"{group}._target_"] for group in ("algo", "optimizer")}
    if get_architecture_key(settings) == "model.name" and settings["model.memory"] not in schema.BUILT_IN_CORES:
        class_paths["model"] = settings["model.memory"]
    for group, class_path in class_paths.items():
        if class_path != "null" and settings[f"{group}.name"] in list_group_options(group):
            class_name = re.split(r"[.:]", class_path)[-1]
            settings[f"{group}.name"] = class_name.removesuffix("Config") or class_name
    if settings.pop("attention.equalize", None) == "true":
        settings[get_architecture_key(settings)] += EQUALIZED_SUFFIX
    unused_keys = [*_SIZED_KEYS] if settings["model.parameter_count"] != "null" else []
    if settings["model.memory"] in schema.BUILT_IN_CORES and settings["model.memory"] != "transformer":
        unused_keys += _TRANSFORMER_KEYS
    if settings["optimizer.name"] != "muon":
        unused_keys += _MUON_KEYS
    return {key: value for key, value in settings.items() if key not in unused_keys}


def get_architecture_key(settings: Settings) -> str:
    """Return the key that names a variant: its attention or, as vectors have no attention, its model."""
    has_vector_input = settings["attention.name"] == "none" and settings["model.convolutions"] == "null"
    return "model.name" if has_vector_input else "attention.name"


def is_protocol_key(key: str) -> bool:
    """Return whether scores under different values of `key` measure different things."""
    if key in _PREPROCESSING_KEYS or key in _IGNORED_KEYS:
        return False
    return key == "total_steps" or key.startswith(("env.", "eval."))


def is_condition_key(key: str) -> bool:
    """Return whether an evaluation with another value of `key` than in training measures something else."""
    return key == "env.id" or key not in _IGNORED_KEYS


def is_variant_key(key: str, swept_keys: Collection[str]) -> bool:
    """A key whose default depends on the hardware or the environment counts only if it is in `swept_keys`."""
    if key in HARDWARE_DEPENDENT_KEYS or key in ENV_DEPENDENT_KEYS:
        return key in swept_keys
    return defines_experiment(key) and not is_protocol_key(key) and key not in _IGNORED_KEYS


def get_protocol_overrides(settings: Settings) -> list[str]:
    """Return the protocol's non-default values, as KEY=VALUE."""
    keys = [key for key in settings if is_protocol_key(key) and key not in ("total_steps", "env.backend")]
    return [f"{key}={settings[key]}" for key in keys if settings[key] not in ("null", get_default_value(settings, key))]


def get_default_value(settings: Settings, key: str) -> str | None:
    """Return the value that `key` has unless the user sets it, or None if it has no fixed default."""
    is_grid = settings["model.name"].removesuffix(EQUALIZED_SUFFIX) == "grid"
    has_vector_input = get_architecture_key(settings) == "model.name"
    if key == "env.frame_stack":
        return "1" if is_grid or has_vector_input else "4"
    if key == "env.frame_size":
        return "null" if is_grid else str(schema.DEFAULT_FRAME_SIZE)
    default = _get_defaults(settings["algo.name"], settings["attention.name"].removesuffix(EQUALIZED_SUFFIX)).get(key)
    if key == "model.layer_norm" and default == "null":  # as `AlgorithmConfig.resolve_defaults` resolves it
        is_actor_critic = "algo.epsilon_start" not in settings
        return format_value(has_vector_input and is_actor_critic and settings["model.batch_norm"] == "false")
    return default


def get_differing_keys(all_settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Return the keys whose values differ, in the order of the configs."""
    keys = dict.fromkeys(key for settings in all_settings for key in settings)
    return [key for key in keys if len({settings.get(key) for settings in all_settings}) > 1]


@cache
def _get_defaults(algorithm_name: str, attention_name: str) -> Settings:
    """Return the schema's defaults, with the attention's config file and the `model.*` values of the algorithm's."""
    defaults: dict[str, Any] = {"init_from": None}
    for section, section_class in _SECTION_CLASSES.items():
        for field in fields(section_class):
            default = field.default if field.default_factory is MISSING else field.default_factory()
            defaults[f"{section}.{field.name}"] = default
    defaults["env.sticky_actions"] = 0.0  # the resolved value on Atari
    if option_file := list_group_options("algo").get(algorithm_name):
        defaults |= flatten_settings(yaml.safe_load(option_file.read_bytes()).get("model", {}), "model.")
    if option_file := list_group_options("attention").get(attention_name):
        defaults |= flatten_settings(yaml.safe_load(option_file.read_bytes()), "attention.")
    return {key: format_value(value) for key, value in defaults.items()}


@cache
def list_group_options(group: str) -> dict[str, Traversable]:
    """Return the file of each built-in option of a config `group`, by name."""
    return {file.name.removesuffix(".yaml"): file for file in (files("attnrl.conf") / group).iterdir()}
