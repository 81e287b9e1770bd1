"""Creating a Gymnasium env from `env.id`, after importing the package that registers it."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from importlib.metadata import entry_points

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from attnrl.config.schema import EnvConfig
from attnrl.envs import diagnostic, tasks  # noqa: F401  (registers them)
from attnrl.errors import UserError, format_suggestion
from attnrl.runtime.user_modules import enable_working_directory_imports

_PACKAGES_BY_PREFIX = {"MiniGrid-": "minigrid", "BabyAI-": "minigrid", "popgym-": "popgym", "MinAtar/": "minatar"}


def create_gymnasium_env(cfg: EnvConfig) -> gymnasium.Env:
    registration = find_registration(cfg)
    if registration and not registration.entry_point:
        raise UserError(
            f"env.id={cfg.id} has only a vector implementation. That needs env.native_vector=true, no Gymnasium "
            "wrapper in env.wrappers, and the autoreset mode SAME_STEP or DISABLED."
        )
    with translate_creation_errors(cfg):
        return gymnasium.make(cfg.id, disable_env_checker=True, **cfg.options)


def find_registration(cfg: EnvConfig) -> EnvSpec | None:
    """Return the registry's entry for `cfg.id`. An id without a version stands for the latest."""
    enable_working_directory_imports()
    module_name, _, name = cfg.id.rpartition(":")
    with translate_creation_errors(cfg):
        if module_name:  # Gymnasium's loader may import from the working directory
            load_env_creator(f"{module_name}:__name__")
        _register_package_envs(cfg.id)
    versions = (spec for spec in gymnasium.registry.values() if spec.id == f"{name}-v{spec.version}")
    return gymnasium.registry.get(name) or max(versions, key=lambda spec: spec.version or 0, default=None)


@contextmanager
def translate_creation_errors(cfg: EnvConfig) -> Iterator[None]:
    try:
        yield
    except gymnasium.error.UnregisteredEnv:
        hint = format_suggestion(cfg.id.rpartition(":")[2], gymnasium.registry)
        hint = hint or " For a custom one, write module:Name-v0."
        raise UserError(f"env.id={cfg.id} is not a Gymnasium environment.{hint}") from None
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name in _PACKAGES_BY_PREFIX.values():
            raise UserError(f"env.id={cfg.id} needs a package. Run `pip install {error.name}`.") from None
        reason = str(error).split(" was raised from the environment creator")[0]
        raise UserError(f"env.id={cfg.id} cannot be created with env.options={cfg.options}: {reason}") from None


def _register_package_envs(env_id: str) -> None:
    """`catch_warnings` makes Python repeat every earlier warning, so it is entered only for an actual import."""
    name = env_id.rpartition(":")[2]
    for prefix, package_name in _PACKAGES_BY_PREFIX.items():
        if env_id.startswith(prefix) and not sys.modules.get(package_name):
            with _ignore_registration_warnings():
                import_module(package_name)
    if "/" in name and name not in gymnasium.registry:
        # MinAtar and others register their namespace through an entry point, which Gymnasium no longer loads.
        for entry_point in entry_points(group="gymnasium.envs", name=name.partition("/")[0]):
            with _ignore_registration_warnings():
                entry_point.load()()


def _ignore_registration_warnings() -> AbstractContextManager[None]:
    """A worker may have received the id's entry from its parent, and Gymnasium warns when the package replaces it."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)
