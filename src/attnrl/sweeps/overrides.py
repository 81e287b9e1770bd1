"""Overrides: reading them as users type them, and deriving a run's names from them."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import OverrideParseException
from omegaconf import DictConfig, OmegaConf

from attnrl.config.identity import defines_experiment
from attnrl.config.schema import Config

# Their values are strings even if they look like numbers.
STRING_KEYS = "study", "init_from", "logger.project", "logger.entity", "hydra.run.dir", "hydra.sweep.dir"


@lru_cache(maxsize=4096)
def parse_override(override: str) -> Override:
    """The result is cached, so do not modify it."""
    return OverridesParser.create().parse_overrides([override])[0]


def normalize_override(override: str) -> str:
    """Expand counts such as 1e6 and 500k, and quote what Hydra's grammar lacks, such as accents in a path."""
    key, separator, value = override.partition("=")
    if not separator:
        return override
    if re.search(r"(steps|size|starts|frames|episodes|rounds|parameter_count)$", key):
        value = re.sub(r"(?i)(?<![^,])(\d+(?:\.\d+)?)(k|m|e\+?\d+)(?![^,])", _expand_count, value)
    if key == "init_from":  # shell completion appends a slash to a directory
        value = re.sub(r"/(?=['\"]?(,|$))", "", value)
    if key.lstrip("+") in STRING_KEYS and "(" not in value:  # Hydra would read 1.10 as the number 1.1
        value = re.sub(r"(?<![^,])[-+.\d][-+.\w]*(?![^,])", r"'\g<0>'", value)
    try:
        parse_override(f"{key}={value}")
    except OverrideParseException:
        value = quote_value(value)
    return f"{key}={value}"


def quote_value(value: str) -> str:
    return QuotedString(value, Quote.single).with_quotes()


def get_task_overrides(cfg: DictConfig) -> list[str]:
    """Return the overrides as typed. Iteration would resolve their interpolations with another job's values."""
    return cast(list[str], OmegaConf.to_container(cfg.hydra.overrides.task))


def get_experiment_choices(overrides: Sequence[str], cfg: DictConfig) -> dict[str, str]:
    """Return the overrides that define the experiment, by key, each value in its canonical form."""
    choices: dict[str, Any] = {}
    for override in map(parse_override, overrides):
        key = override.key_or_group
        if override.is_delete() or override.is_sweep_override() or not defines_experiment(key):
            continue
        value = OmegaConf.select(cfg, key, default=override.value(), throw_on_resolution_failure=False)
        choices[key] = override.get_value_element_as_str() if isinstance(value, DictConfig) else value
    if "env.id" in choices and cfg.env.backend == "ale":
        from attnrl.envs.atari_ids import find_atari_id

        choices["env.id"] = find_atari_id(choices["env.id"]) or choices["env.id"]
    return {key: _format_choice(value) for key, value in choices.items()}


def get_variant_name(cfg: Config, choices: dict[str, str], has_images: bool) -> str:
    """Return what distinguishes a run from the others of its study, except for its environment and seed."""
    main_group = "attention" if has_images else "model"
    other_keys = sorted(choices.keys() - {main_group, "seed", "env", "env.id", "experiment"})
    name = getattr(cfg, main_group).name if choices.get(main_group) in (None, "auto") else choices[main_group]
    return " ".join([name, *(f"{key}={choices[key]}" for key in other_keys)])


def _expand_count(match: re.Match[str]) -> str:
    exponent = {"k": "e3", "m": "e6"}.get(match[2].lower(), match[2])
    number = Decimal(match[1] + exponent)
    return str(int(number)) if number == int(number) else match[0]


def _format_choice(value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    if OmegaConf.is_list(value):
        return "(" + ",".join(map(_format_choice, value)) + ")"
    if isinstance(value, DictConfig) and "_target_" in value:  # an entry of `env.wrappers`
        class_path = re.sub(r"^(attnrl\.envs|gymnasium\.wrappers)\.", "", str(value._target_))
        arguments = ",".join(sorted(f"{key!s}={_format_choice(value[key])}" for key in value if key != "_target_"))
        return f"{class_path}({arguments})" if arguments else class_path
    return str(value)
