"""Every patch of Hydra, OmegaConf, argparse and joblib, and every use of their private members."""

import copy
import re
from argparse import _ActionsContainer
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import Any

import omegaconf._utils
import omegaconf.base
import yaml
from hydra._internal.config_loader_impl import get_overrides_dirname
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig
from omegaconf.basecontainer import BaseContainer

from attnrl.config.algorithm import DEFAULT_WORKER_COUNT
from attnrl.sweeps.overrides import STRING_KEYS

_parse_header = ConfigSource._get_header_dict
_get_yaml_loader = omegaconf._utils.get_yaml_loader
_list_config_groups = Hydra.list_all_config_groups


class HydraAbort(BaseException):
    """Propagates `error` through Hydra, which reduces a callback's `Exception` to a warning, and prefixes a job's."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


@contextmanager
def isolate_hydra() -> Iterator[None]:
    """Run the block with a patched Hydra that has its own global state, and restore the caller's afterwards."""
    plugins = Plugins.instance()  # a plugin stores its defaults only when it is first imported
    singletons = {
        Plugins: plugins,
        SourcesRegistry: SourcesRegistry.instance(),
        ConfigStore: copy.deepcopy(ConfigStore.instance()),
    }
    with ExitStack() as patches:
        for owner, name, value in [
            (Singleton, "_instances", singletons),
            (BaseContainer, "_resolvers", dict(BaseContainer._resolvers)),
            # Hydra 1.3 has a help text that is not a string, which argparse rejects.
            (_ActionsContainer, "_check_help", lambda self, action: None),
            (Hydra, "list_all_config_groups", _list_selectable_groups),
            # OmegaConf parses an interpolation on every access, which dominates the expansion of a sweep.
            (omegaconf.base, "parse", lru_cache(maxsize=1024)(omegaconf.base.parse)),
            *_get_file_loading_patches(),
        ]:
            patches.enter_context(_replace_attribute(owner, name, value))
        _set_plugin_defaults()
        yield


def patch_file_loading() -> None:
    """For a launcher's job process, which composes its config before it calls the job."""
    for owner, name, value in _get_file_loading_patches():
        setattr(owner, name, value)


@contextmanager
def skip_sweeper_validation() -> Iterator[None]:
    """The basic sweeper would compose each job again before it launches the first."""
    from hydra._internal.core_plugins.basic_sweeper import BasicSweeper

    # The method is inherited. Each plugin scan can create the subclass again, so the base class is patched.
    with _replace_attribute(BasicSweeper.__base__, "validate_batch_is_legal", lambda self, batch: None):
        yield


@contextmanager
def initialize_joblib_processes(initializer: Callable[[], None]) -> Iterator[None]:
    """Call `initializer` in each of joblib's processes, which Hydra's launcher has no setting for. End them on exit."""
    from joblib.externals.loky import get_reusable_executor
    from joblib.parallel import LokyBackend, register_parallel_backend

    register_parallel_backend("loky", partial(LokyBackend, initializer=initializer))
    try:
        yield
    finally:
        register_parallel_backend("loky", LokyBackend)
        get_reusable_executor(reuse=True).shutdown()


@contextmanager
def use_hydra_config(cfg: DictConfig) -> Iterator[None]:
    """Resolve `${hydra:KEY}` from `cfg`. `HydraConfig.set_config` would copy `cfg` and make it read-only."""
    with _replace_attribute(HydraConfig.instance(), "cfg", cfg):
        yield


def expand_overrides(overrides: list[Override]) -> list[list[str]]:
    """Return the overrides of each job, in the basic sweeper's order."""
    from hydra._internal.core_plugins.basic_sweeper import BasicSweeper

    return BasicSweeper.split_arguments(overrides, None)[0]


def record_task_overrides(cfg: DictConfig, overrides: Sequence[Override]) -> None:
    """Set the `hydra.*` keys that composition derives from `overrides`."""
    task_overrides = [override for override in overrides if not override.is_hydra_override()]
    cfg.hydra.overrides.task = [override.input_line for override in task_overrides]
    settings = cfg.hydra.job.config.override_dirname
    cfg.hydra.job.override_dirname = get_overrides_dirname(
        task_overrides, exclude_keys=settings.exclude_keys, item_sep=settings.item_sep, kv_sep=settings.kv_sep
    )


@contextmanager
def _replace_attribute(owner: Any, name: str, value: object) -> Iterator[None]:
    original = vars(owner)[name]
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _set_plugin_defaults() -> None:
    """By default submitit gives a job one core and never requeues it, and Optuna minimizes the score."""
    from hydra_plugins.hydra_submitit_launcher.config import SlurmQueueConf

    store = ConfigStore.instance()
    slurm = SlurmQueueConf(cpus_per_task=DEFAULT_WORKER_COUNT, mem_gb=8, timeout_min=240, max_num_timeout=1000)
    store.store("submitit_slurm", slurm, group="hydra/launcher")
    if optuna := store.repo["hydra"]["sweeper"].get("optuna.yaml"):
        optuna.node.direction = "maximize"


def _list_selectable_groups(hydra: Hydra, parent: str = "") -> list[str]:
    """For `$APP_CONFIG_GROUPS`: omit the schemas and the fragments that experiments include."""
    hidden_groups = "schema", "experiment/by_algo", "experiment/shared"
    return [group for group in _list_config_groups(hydra, parent) if group not in hidden_groups]


def _get_file_loading_patches() -> list[tuple[Any, str, object]]:
    return [
        (ConfigSource, "_get_header_dict", staticmethod(_parse_header_leniently)),
        (omegaconf._utils, "get_yaml_loader", _create_yaml_loader),
    ]


def _parse_header_leniently(config_text: str) -> dict[str, str | None]:
    """Hydra finds `# @package` only before any byte order mark, `---` or other comment."""
    return _parse_header(re.sub(r"(?m)^(---\s*$|#(?!\s*@package\b).*)", "", config_text.removeprefix("\ufeff")))


def _create_yaml_loader() -> type:
    """Return a loader that keeps the text of `STRING_KEYS`. YAML would read `study: 1.10` as the number 1.1."""

    class Loader(_get_yaml_loader()):  # type: ignore[misc]
        def construct_document(self, node: yaml.Node) -> Any:
            _tag_string_values(node, "")
            return super().construct_document(node)

    return Loader


def _tag_string_values(node: yaml.Node, prefix: str) -> None:
    for key_node, value_node in node.value if isinstance(node, yaml.MappingNode) else []:
        key = f"{prefix}{key_node.value}".removeprefix("hydra.sweeper.params.")
        # A file of the `logger` group has its keys at the top level.
        if {key, f"logger.{key}"}.isdisjoint(STRING_KEYS):
            _tag_string_values(value_node, f"{key}.")
        elif value_node.tag.endswith((":int", ":float", ":bool")):
            value_node.tag = yaml.resolver.BaseResolver.DEFAULT_SCALAR_TAG
