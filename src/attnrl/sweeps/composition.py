"""The schemas and resolvers that composition needs, and reading a composed config."""

from collections.abc import Callable
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from attnrl.config.algorithm import get_builtin_algorithms
from attnrl.config.identity import get_run_name, to_directory_name
from attnrl.config.schema import Config
from attnrl.sweeps.hydra_compat import use_hydra_config
from attnrl.sweeps.overrides import get_experiment_choices

CONFIG_PACKAGE = "attnrl.conf"


def register_schemas_and_resolvers() -> None:
    """Register the schemas with Hydra, and the resolvers with OmegaConf."""
    schemas = {"run": Config, **get_builtin_algorithms()}
    for name, schema in schemas.items():
        ConfigStore.instance().store(name, schema, group="schema")
    resolvers: dict[str, Callable[..., Any]] = {
        "if_atari": lambda atari, other, *, _root_: atari if _root_.env.backend == "ale" else other,
        "directory_name": lambda text: to_directory_name(str(text)),
        "run_name": lambda overrides, *, _root_: get_run_name(get_experiment_choices(overrides, _root_), _root_.seed),
    }
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)


def to_plain_settings(cfg: DictConfig) -> dict[str, Any]:
    """Return all sections except `hydra` as plain containers, with their interpolations resolved."""
    sections = {str(key): cfg[key] for key in cfg if key != "hydra"}
    return {
        key: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        for key, value in sections.items()
    }


def resolve_hydra_key(cfg: DictConfig, key: str) -> str:
    """Return the value of a `hydra.*` key, before Hydra has set up the job of `cfg`."""
    with use_hydra_config(cfg):
        return str(OmegaConf.select(cfg, key))
