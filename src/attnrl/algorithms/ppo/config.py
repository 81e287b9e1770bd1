"""The keys of `algo=ppo`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from omegaconf import MISSING

from attnrl.algorithms.common.config import MinibatchConfig
from attnrl.config.constraints import NonNegativeFloat, PositiveFloat, UnitIntervalFloat

if TYPE_CHECKING:
    from attnrl.algorithms.common.module import AlgorithmModule
    from attnrl.config.schema import Config
    from attnrl.envs import EnvSpec

_IMAGE_SEQUENCE_LENGTH = 8  # an attention that reads the recurrent state runs step by step, so long sequences are slow


@dataclass(kw_only=True)
class PPOConfig(MinibatchConfig):
    gae_lambda: UnitIntervalFloat = MISSING
    value_weight: NonNegativeFloat = MISSING  # of the squared value error in the loss
    entropy_weight: NonNegativeFloat = MISSING  # of the policy's entropy bonus
    clip_range: PositiveFloat = MISSING  # of the probability ratio around 1
    advantage_epsilon: PositiveFloat = 1e-8  # is added to the standard deviation that normalizes the advantages

    default_env_count = 16
    metric_names = "policy_loss", "value_loss", "policy_entropy", "clipped_share"

    def resolve_defaults(self, cfg: Config, spec: EnvSpec) -> None:
        if self.sequence_length is None and spec.is_image and self.rollout_steps % _IMAGE_SEQUENCE_LENGTH == 0:
            self.sequence_length = _IMAGE_SEQUENCE_LENGTH
        super().resolve_defaults(cfg, spec)

    def create_module(self, cfg: Config, spec: EnvSpec) -> AlgorithmModule:
        from attnrl.algorithms.common.module import AlgorithmModule
        from attnrl.algorithms.ppo.worker import PPOWorker

        return AlgorithmModule(cfg, spec, PPOWorker)
