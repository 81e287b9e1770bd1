"""From plain settings to a validated `Config`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Annotated, Any, cast, get_args, get_origin, get_type_hints

from omegaconf import OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException

from attnrl.config.algorithm import get_algorithm_class
from attnrl.config.external_names import suggest_equivalent_key
from attnrl.config.migrations import migrate_config
from attnrl.config.schema import Config
from attnrl.errors import UserError, format_suggestion


def parse_config(settings: Mapping[str, Any]) -> Config:
    """Strings are taken literally: a stored config cannot read the environment through `${oc.env:NAME}`.

    It imports `algo._target_`, so call `validate_module_locations` first for a stored config.
    """
    if "algo" not in settings:
        raise UserError("The config has no algo. Begin a config of your own with `defaults: [config, _self_]`.")
    algorithm_class = get_algorithm_class(settings["algo"]["name"], settings["algo"].get("_target_"))
    schema = OmegaConf.structured(Config(algo=algorithm_class()))
    try:
        merged = OmegaConf.merge(schema, _escape_interpolations(migrate_config(settings)))
        cfg = cast(Config, OmegaConf.to_object(merged))
    except OmegaConfBaseException as error:
        raise UserError(describe_config_error(error)) from None
    _validate_constraints(cfg)
    return cfg


def _escape_interpolations(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escape_interpolations(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def describe_config_error(error: OmegaConfBaseException) -> str:
    """Return OmegaConf's `error` as one line that names the key."""
    if error.full_key == "experiment":
        return "An experiment's file must have `# @package _global_` before its first key."
    if "is not a subclass of" in str(error):
        return (
            "A group is given a plain value. In a file, choose its option with `defaults: [override /GROUP: OPTION]`."
        )
    if isinstance(error, ConfigAttributeError | ConfigKeyError) and is_dataclass(error.object_type):
        return _describe_unknown_key(str(error.full_key), list(_get_field_types(error.object_type)))
    if isinstance(error, ConfigAttributeError | ConfigKeyError):
        return f"Unknown key {error.full_key}. To add an option, write ++{error.full_key}=VALUE."
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} has no value. Set {error.full_key}=VALUE."
    return f"{error.full_key}: {str(error).splitlines()[0]}."


def _describe_unknown_key(full_key: str, known_keys: list[str]) -> str:
    section, _, key = full_key.rpartition(".")
    hint = (
        suggest_equivalent_key(full_key) or format_suggestion(key, known_keys) or _suggest_other_section(key, section)
    )
    if not hint:
        hint = f" The keys{f' of {section}' if section else ''} are {', '.join(known_keys)}."
    if "options" in known_keys:
        hint += f" For an argument of your own class, write +{section}.options.{key}=VALUE."
    return f"Unknown key {full_key}.{hint}"


def _suggest_other_section(key: str, section: str) -> str:
    """For a `key` that is typed without its section, or in the wrong one."""
    for name, hint in _get_field_types(Config).items():
        if name != section and is_dataclass(hint) and key in {field.name for field in fields(hint)}:
            return f" Did you mean {name}.{key}?"
    return ""


@cache
def _get_field_types(config_class: Any) -> dict[str, Any]:
    hints = get_type_hints(config_class, include_extras=True)
    return {field.name: hints[field.name] for field in fields(config_class)}


def _validate_constraints(section: Any, prefix: str = "") -> None:
    for name, hint in _get_field_types(section.__class__).items():
        value = getattr(section, name)
        if is_dataclass(value):
            _validate_constraints(value, f"{name}.")
        elif value is not None:
            for constraint in _get_constraints(hint):
                if any(item not in constraint for item in (value if isinstance(value, list) else [value])):
                    raise UserError(f"{prefix}{name}={value} is out of range: it must be {constraint}.")


def _get_constraints(hint: Any) -> Iterator[Any]:
    if get_origin(hint) is Annotated:
        yield from hint.__metadata__
    else:
        for argument in get_args(hint):
            yield from _get_constraints(argument)
