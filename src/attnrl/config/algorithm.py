"""The interface between an algorithm and the rest of attnrl."""

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from omegaconf import MISSING

from attnrl.config.constraints import NonNegativeInt, PositiveFloat, PositiveInt, UnitIntervalFloat
from attnrl.errors import UserError
from attnrl.runtime.user_modules import import_subclass

if TYPE_CHECKING:
    from attnrl.algorithms.common.module import AlgorithmModule
    from attnrl.config.schema import Config
    from attnrl.envs import EnvSpec
    from attnrl.networks import Network

DEFAULT_WORKER_COUNT = 2

_ALGORITHMS_PACKAGE = "attnrl.algorithms"
_GPU_ENV_COUNT_FACTOR = 4


class MemoryDemand(NamedTuple):
    """One term of a run's estimated memory usage."""

    cause: str  # the keys that determine it, as KEY=VALUE
    byte_count: float
    is_shared: bool  # between the worker processes


@dataclass(kw_only=True)
class AlgorithmConfig:
    """The `algo.*` keys that every algorithm has. A subclass adds its own keys and overrides the hooks.

    The built-in subclasses are imported for `attnrl train --help`, so they import PyTorch only inside their hooks.
    """

    name: str = MISSING  # selects the built-in algorithm, unless `_target_` is set
    _target_: str | None = None  # the user's subclass
    options: dict[str, Any] = field(default_factory=dict)  # the hyperparameters of the user's subclass
    asynchronous: bool = False  # whether the workers are processes that update shared parameters without locks
    workers: NonNegativeInt | None = None  # processes if `asynchronous`, else threads
    envs_per_worker: PositiveInt | None = None
    rollout_steps: PositiveInt = MISSING  # per environment
    gamma: UnitIntervalFloat = 0.99
    max_grad_norm: PositiveFloat | None = MISSING  # None disables gradient clipping
    clip_rewards: bool = field(default="${if_atari:True,False}")  # type: ignore[assignment]
    reward_scale: PositiveFloat | None = None  # 1 for clipped rewards, else what brings random returns near 1
    attention_entropy_weight: float = 0.0  # of a bonus for each attention map's entropy; negative sharpens the maps
    life_loss_ends_return: bool = True
    staleness_correction: bool | None = None  # scales the learning rate by the staleness of each gradient

    default_env_count: ClassVar[int] = 8  # per worker
    supports_gpu: ClassVar[bool] = True
    supports_batch_norm: ClassVar[bool] = False
    learns_q_values: ClassVar[bool] = False  # selects the Q head and ε-greedy actions, instead of a sampled policy
    metric_names: ClassVar[tuple[str, ...]] = ()  # columns that metrics.csv has from its first row on

    @property
    def has_value_head(self) -> bool:
        """Whether the network estimates a state value. With Q-values that makes a dueling head."""
        return not self.learns_q_values

    @property
    def keeps_recurrent_state(self) -> bool:
        """Whether the agent carries its recurrent state from one step to the next when it acts."""
        return True

    def create_module(self, cfg: Config, spec: EnvSpec) -> AlgorithmModule:
        """Return the Lightning module that trains the run."""
        raise UserError(f"{type(self).__name__} must implement create_module(cfg, spec).")

    def resolve_defaults(self, cfg: Config, spec: EnvSpec) -> None:
        """Replace each None of this section, and `model.layer_norm`. A `trainer.device` of `auto` counts as the CPU."""
        if self.workers is None and self.asynchronous:
            self.workers = DEFAULT_WORKER_COUNT
        if self.envs_per_worker is None:
            has_gpu_batch = cfg.trainer.device == "gpu" and cfg.env.backend == "ale" and not self.asynchronous
            self.envs_per_worker = self.default_env_count * (_GPU_ENV_COUNT_FACTOR if has_gpu_batch else 1)
        if cfg.model.layer_norm is None:  # without it, the value loss repeatedly destroys a policy on vectors
            cfg.model.layer_norm = not (spec.is_image or self.learns_q_values or cfg.model.batch_norm)
        if self.staleness_correction is None:
            self.staleness_correction = False

    def validate_config(self, cfg: Config, network: Network) -> None:
        """Raise a `UserError` if the resolved `cfg` cannot train `network`."""

    def get_warnings(self, cfg: Config) -> Iterator[str]:
        """Yield a message for each valid setting that is rarely intended."""
        yield from ()

    def estimate_memory_demands(self, cfg: Config, network: Network) -> list[MemoryDemand]:
        """Return what the algorithm allocates in addition to the parameters and one rollout per worker."""
        return []


def get_builtin_algorithms() -> dict[str, type[AlgorithmConfig]]:
    """Return the class `NAMEConfig` of each package `attnrl.algorithms.NAME`, by name."""
    packages = pkgutil.iter_modules(import_module(_ALGORITHMS_PACKAGE).__path__)
    names = [package.name for package in packages if package.name != "common"]
    return {name: pkgutil.resolve_name(f"{_ALGORITHMS_PACKAGE}.{name}.config:{name.upper()}Config") for name in names}


def get_algorithm_class(name: str, target: str | None) -> type[AlgorithmConfig]:
    """Return the class that `algo.name` and `algo._target_` select."""
    if target:
        return import_subclass("algo._target_", target, AlgorithmConfig)
    algorithms = get_builtin_algorithms()
    if name not in algorithms:
        raise UserError(f"algo.name={name} is unknown. Choose algo={', '.join(algorithms)}, or set algo._target_.")
    return algorithms[name]
