"""Which keys a command sets, as opposed to the keys that take a built-in default."""

from collections.abc import Sequence
from typing import Any, cast

from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode
from omegaconf import OmegaConf

from attnrl.config.identity import flatten_settings
from attnrl.sweeps.composition import CONFIG_PACKAGE
from attnrl.sweeps.overrides import parse_override

_BUILT_IN_SOURCES = f"pkg://{CONFIG_PACKAGE}", "pkg://hydra.conf", "structured://"


def get_explicit_keys(config_name: str | None, overrides: Sequence[str]) -> set[str]:
    """Return the keys of `overrides`, of the selected experiment, and of the user's own config files.

    Selecting a built-in option of a group, as in `algo=a3c`, sets none of that option's values.
    """
    loader = cast(Any, GlobalHydra.instance().config_loader())
    keys = {
        override.key_or_group
        for override in map(parse_override, overrides)
        if not loader.repository.group_exists(override.key_or_group)
    }
    for entry in loader.compute_defaults_list(config_name, list(overrides), RunMode.RUN).defaults:
        file = loader.repository.load_config(entry.config_path)
        if file.path not in _BUILT_IN_SOURCES or entry.config_path.startswith("experiment/"):
            values = cast(dict[str, Any], OmegaConf.to_container(file.config))
            keys |= flatten_settings(values, f"{entry.package}." if entry.package else "").keys()
    return {key for key in keys if "defaults" not in key.split(".")}
