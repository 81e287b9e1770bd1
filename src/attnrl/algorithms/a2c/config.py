"""The keys of `algo=a2c`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from omegaconf import MISSING

from attnrl.config.algorithm import AlgorithmConfig
from attnrl.config.constraints import NonNegativeFloat, UnitIntervalFloat
from attnrl.config.topology import has_recurrent_core, is_on_gpu
from attnrl.runtime.user_modules import import_subclass

if TYPE_CHECKING:
    from attnrl.algorithms.common.module import AlgorithmModule
    from attnrl.config.schema import Config
    from attnrl.envs import EnvSpec


@dataclass(kw_only=True)
class A2CConfig(AlgorithmConfig):
    gae_lambda: UnitIntervalFloat = MISSING  # 1 gives n-step returns
    value_weight: NonNegativeFloat = MISSING  # of the squared value error in the loss
    entropy_weight: NonNegativeFloat = MISSING  # of the policy's entropy bonus

    metric_names = "policy_loss", "value_loss", "policy_entropy"

    def create_module(self, cfg: Config, spec: EnvSpec) -> AlgorithmModule:
        from attnrl.algorithms.a2c.workers import FeedForwardWorker, RecurrentWorker, TwoPassWorker
        from attnrl.algorithms.common.module import AlgorithmModule
        from attnrl.algorithms.common.worker import uses_cpu_graphs
        from attnrl.networks import Attention

        if is_on_gpu(cfg) or uses_cpu_graphs(cfg, spec):
            return AlgorithmModule(cfg, spec, TwoPassWorker)
        uses_hidden = import_subclass("attention._target_", cfg.attention._target_, Attention).uses_hidden
        is_parallel_over_time = not has_recurrent_core(cfg) or (cfg.model.memory == "transformer" and not uses_hidden)
        can_cache_features = is_parallel_over_time and not spec.is_packed
        return AlgorithmModule(cfg, spec, FeedForwardWorker if can_cache_features else RecurrentWorker)
