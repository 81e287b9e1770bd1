"""The user's modules that a config names."""

from collections.abc import Mapping, Sequence
from typing import Any

from attnrl.config.schema import BUILT_IN_CORES

_CLASS_KEYS = "model._target_", "model.memory", "attention._target_", "algo._target_", "optimizer._target_"
_OWN_PACKAGES = "attnrl", "torch", "gymnasium"  # result.json records their versions


def get_class_paths(settings: Mapping[str, Any]) -> list[str]:
    """Return the paths of the classes that define the experiment in `settings`."""
    paths = [_get_value(settings, key) for key in _CLASS_KEYS]
    if isinstance(wrappers := _get_value(settings, "env.wrappers"), Sequence):
        paths += [entry.get("_target_") for entry in wrappers if isinstance(entry, Mapping)]
    return [str(path) for path in paths if path and path not in BUILT_IN_CORES]


def get_module_names(settings: Mapping[str, Any]) -> list[str]:
    """Return the dotted names that `settings` imports from outside `_OWN_PACKAGES`, with a class's name."""
    env_module_name = str(_get_value(settings, "env.id")).rpartition(":")[0]
    names = [name.replace(":", ".") for name in (*get_class_paths(settings), env_module_name) if name]
    return [name for name in names if name.partition(".")[0] not in _OWN_PACKAGES]


def _get_value(settings: Mapping[str, Any], key: str) -> Any:
    """Read `key` from its section, as `parse_config` does. A top-level entry with a dotted name cannot mask it."""
    section_name, _, name = key.partition(".")
    section = settings.get(section_name)
    return section.get(name) if isinstance(section, Mapping) else None
