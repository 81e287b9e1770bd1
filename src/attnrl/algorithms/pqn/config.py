"""The keys of `algo=pqn`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from omegaconf import MISSING

from attnrl.algorithms.common.config import MinibatchConfig
from attnrl.config.constraints import PositiveInt, UnitIntervalFloat

if TYPE_CHECKING:
    from attnrl.algorithms.common.module import AlgorithmModule
    from attnrl.config.schema import Config
    from attnrl.envs import EnvSpec


@dataclass(kw_only=True)
class PQNConfig(MinibatchConfig):
    q_lambda: UnitIntervalFloat = MISSING  # 0 gives one-step Q-learning targets
    epsilon_start: UnitIntervalFloat = MISSING  # the probability of a random action at the first step
    epsilon_end: UnitIntervalFloat = MISSING  # and from `epsilon_steps` on
    epsilon_steps: PositiveInt = MISSING

    default_env_count = 32
    learns_q_values = True
    metric_names = "mean_q", "epsilon"

    def create_module(self, cfg: Config, spec: EnvSpec) -> AlgorithmModule:
        from attnrl.algorithms.common.module import AlgorithmModule
        from attnrl.algorithms.pqn.worker import PQNWorker

        return AlgorithmModule(cfg, spec, PQNWorker)
