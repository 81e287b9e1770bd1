"""The worker of PPO."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from attnrl.algorithms.common.losses import LossTerms
from attnrl.algorithms.common.minibatch_worker import MinibatchWorker
from attnrl.algorithms.ppo.config import PPOConfig
from attnrl.algorithms.ppo.loss import compute_ppo_loss
from attnrl.experience.collector import Rollout
from attnrl.networks import NetworkOutput


class PPOWorker(MinibatchWorker[PPOConfig]):
    def collect_targets(self, env_steps: int) -> tuple[list[Rollout], dict[str, Tensor]]:
        rollouts, returns = self.collect_rollouts_with_returns(self.algo.gae_lambda)
        advantages = returns - torch.cat([rollout.values for rollout in rollouts], dim=1)
        logits = torch.cat([rollout.logits for rollout in rollouts], dim=1)
        actions = self.to_tensor(np.concatenate([rollout.actions for rollout in rollouts], axis=1))
        return rollouts, {
            "returns": returns,
            "advantages": (advantages - advantages.mean())
            / (advantages.std(correction=0) + self.algo.advantage_epsilon),
            "old_log_probabilities": self.network.distribution.compute_log_probabilities(logits, actions),
        }

    def compute_loss(self, output: NetworkOutput, batch: Mapping[str, Tensor]) -> tuple[Tensor, LossTerms]:
        distribution = self.network.distribution
        return compute_ppo_loss(
            distribution.compute_log_probabilities(output.logits, batch["actions"]),
            distribution.compute_entropy(output.logits),
            output.value,
            batch["returns"],
            batch["advantages"],
            batch["old_log_probabilities"],
            clip_range=self.algo.clip_range,
            value_weight=self.algo.value_weight,
            entropy_weight=self.algo.entropy_weight,
        )
