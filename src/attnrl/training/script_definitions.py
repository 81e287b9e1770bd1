"""What a script or notebook has defined in this process, and what job and worker processes cannot import."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from attnrl.config.identity import flatten_settings
from attnrl.config.user_code import get_class_paths


@dataclass
class ScriptDefinitions:
    """cloudpickle serializes the classes and functions of `__main__` by value."""

    main_attributes: dict[str, Any] = field(default_factory=dict)
    env_specs: dict[str, EnvSpec] = field(default_factory=dict)  # by id

    @classmethod
    def from_settings(cls, job_settings: Iterable[Mapping[str, Any]]) -> ScriptDefinitions:
        """Return the definitions that any of `job_settings` names."""
        definitions = cls()
        for settings in job_settings:
            env_specs = find_script_env_specs(settings["env"]["id"])
            definitions.env_specs |= {spec.id: spec for spec in env_specs}
            entry_points = [spec.entry_point for spec in env_specs] + [spec.vector_entry_point for spec in env_specs]
            for path in [*flatten_settings(settings).values(), *get_class_paths(settings), *entry_points]:
                definitions.main_attributes |= get_main_attribute(path)
        return definitions

    def register_definitions(self) -> None:
        """Make the definitions available by name in this process."""
        vars(sys.modules["__main__"]).update(self.main_attributes)
        gymnasium.registry.update(self.env_specs)


def get_main_attribute(path: object) -> dict[str, Any]:
    """Return `{NAME: value}` if `path` is `__main__.NAME` or `__main__:NAME` and that exists, and otherwise `{}`."""
    if not (isinstance(path, str) and path.startswith(("__main__.", "__main__:"))):
        return {}
    name = path.replace(":", ".").split(".")[1]
    namespace = vars(sys.modules["__main__"])
    return {name: namespace[name]} if name in namespace else {}


def find_script_env_specs(env_id: str) -> list[EnvSpec]:
    """Return the registry's entries for `env_id`, unless it names a module whose import registers them."""
    module_name, _, name = env_id.rpartition(":")
    if module_name not in ("", "__main__") or name.startswith("attnrl/"):
        return []
    if name in gymnasium.registry:
        return [gymnasium.registry[name]]
    return [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == name]  # has no version
