"""Three workers that make the same actor-critic update, each in the way that is fastest for its case."""

from collections.abc import Mapping

import torch
from torch import Tensor

from attnrl.algorithms.a2c.config import A2CConfig
from attnrl.algorithms.a2c.loss import compute_actor_critic_loss
from attnrl.algorithms.common.losses import LossTerms
from attnrl.algorithms.common.replicas import Metrics
from attnrl.algorithms.common.worker import RolloutWorker, WorkerContext
from attnrl.experience.collector import Rollout
from attnrl.networks import NetworkOutput


class RecurrentWorker(RolloutWorker[A2CConfig]):
    """Differentiates the forward passes that selected the actions."""

    def __init__(self, context: WorkerContext) -> None:
        super().__init__(context)
        self.learner.auxiliary_loss_scale = self.algo.rollout_steps

    def run_iteration(self, env_steps: int) -> tuple[list[Rollout], list[Metrics]]:
        with self.learner.use_training_mode():
            (rollout,), returns = self.collect_rollouts_with_returns(self.algo.gae_lambda)
            loss, terms = self.compute_loss(*self.get_predictions(rollout), self.to_tensor(rollout.actions), returns)
        return [rollout], [self.learner.apply_gradient(self.learner.compute_gradient(loss, terms), env_steps)]

    def get_predictions(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Return the logits and the values, with their autograd graph."""
        return rollout.logits, rollout.values

    def compute_loss(
        self, logits: Tensor, values: Tensor, actions: Tensor, returns: Tensor
    ) -> tuple[Tensor, LossTerms]:
        log_probabilities = self.network.distribution.compute_log_probabilities(logits, actions)
        entropies = self.network.distribution.compute_entropy(logits)
        return compute_actor_critic_loss(
            log_probabilities, entropies, values, returns, self.algo.value_weight, self.algo.entropy_weight
        )


class FeedForwardWorker(RecurrentWorker):
    """Caches the encoder's output. One batched pass over the later layers is faster than a backward pass per step."""

    def __init__(self, context: WorkerContext) -> None:
        super().__init__(context)
        self._features: list[Tensor] = []
        self.collectors[0].action_selector.policy = self._run_and_cache_features

    def _run_and_cache_features(self, observations: Tensor, state: Tensor, episode_start: Tensor) -> NetworkOutput:
        features = self.network.encode_observations(observations)
        if torch.is_grad_enabled():
            self._features.append(features)
        with torch.inference_mode():
            return self.network.forward_features(features, state, episode_start)

    def get_predictions(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        episode_start = self.to_tensor(rollout.episode_start)
        output = self.network.forward_features(torch.cat(self._features), rollout.states[0], episode_start)
        self._features.clear()
        return output.logits, output.value


class TwoPassWorker(RecurrentWorker):
    """Where calls cost more than their arithmetic, acting is one graph and learning is another."""

    def __init__(self, context: WorkerContext) -> None:
        super().__init__(context)
        self.compute_gradient = self.wrap_in_graph(self.learner.create_gradient_function(self._compute_objective))

    def run_iteration(self, env_steps: int) -> tuple[list[Rollout], list[Metrics]]:
        with torch.no_grad():
            rollouts, returns = self.collect_rollouts_with_returns(self.algo.gae_lambda)
        terms = self.compute_gradient(self.concatenate_rollouts(rollouts) | {"returns": returns})
        return rollouts, [self.learner.apply_gradient(terms, env_steps)]

    def _compute_objective(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, LossTerms]:
        output = self.network(batch["observations"], batch["state"], batch["episode_start"])
        return self.compute_loss(output.logits, output.value, batch["actions"], batch["returns"])
