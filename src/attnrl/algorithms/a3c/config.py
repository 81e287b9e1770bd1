"""The keys of `algo=a3c`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from attnrl.algorithms.a2c.config import A2CConfig
from attnrl.config.algorithm import DEFAULT_WORKER_COUNT
from attnrl.config.schema import Config

if TYPE_CHECKING:
    from attnrl.envs import EnvSpec

_MAX_DEFAULT_ENV_COUNT = 32  # of all workers: the steps in flight determine how stale a gradient is


@dataclass(kw_only=True)
class A3CConfig(A2CConfig):
    supports_gpu = False

    def resolve_defaults(self, cfg: Config, spec: EnvSpec) -> None:
        worker_count = DEFAULT_WORKER_COUNT if self.workers is None else max(self.workers, 1)
        if self.envs_per_worker is None:
            self.envs_per_worker = max(min(self.default_env_count, _MAX_DEFAULT_ENV_COUNT // worker_count), 1)
        if self.staleness_correction is None:
            self.staleness_correction = worker_count > DEFAULT_WORKER_COUNT
        super().resolve_defaults(cfg, spec)
