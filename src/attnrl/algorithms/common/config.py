"""The keys of the algorithms that train on minibatches of each rollout."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from omegaconf import MISSING

from attnrl.config.algorithm import AlgorithmConfig
from attnrl.config.constraints import PositiveInt
from attnrl.config.schema import Config
from attnrl.config.topology import get_worker_env_count
from attnrl.errors import UserError

if TYPE_CHECKING:
    from attnrl.envs import EnvSpec
    from attnrl.networks import Network


@dataclass(kw_only=True)
class MinibatchConfig(AlgorithmConfig):
    epochs: PositiveInt = MISSING  # passes over each rollout
    minibatches: PositiveInt = MISSING  # updates per epoch
    sequence_length: PositiveInt | None = None  # of backpropagation through time; by default the whole rollout

    def resolve_defaults(self, cfg: Config, spec: EnvSpec) -> None:
        self.sequence_length = self.sequence_length or self.rollout_steps
        super().resolve_defaults(cfg, spec)

    def get_sequence_length(self, network: Network) -> int:
        return (self.sequence_length or self.rollout_steps) if network.is_recurrent else 1

    def validate_config(self, cfg: Config, network: Network) -> None:
        if self.sequence_length and self.rollout_steps % self.sequence_length:
            raise UserError(
                f"algo.sequence_length={self.sequence_length} must divide algo.rollout_steps={self.rollout_steps}."
            )
        sample_count = get_worker_env_count(cfg) * self.rollout_steps // self.get_sequence_length(network)
        if self.minibatches > sample_count:
            raise UserError(
                f"algo.minibatches={self.minibatches} exceeds the number of samples in a rollout. "
                f"Use at most {sample_count}, or increase algo.envs_per_worker."
            )
