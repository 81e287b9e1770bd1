"""The worker of PQN."""

from collections.abc import Mapping

import torch.nn.functional as F
from torch import Tensor

from attnrl.algorithms.common.losses import LossTerms, compute_explained_variance, gather_actions
from attnrl.algorithms.common.minibatch_worker import MinibatchWorker
from attnrl.algorithms.common.replicas import Metrics
from attnrl.algorithms.common.schedules import interpolate_linearly
from attnrl.algorithms.pqn.config import PQNConfig
from attnrl.experience.collector import Rollout
from attnrl.networks import NetworkOutput


class PQNWorker(MinibatchWorker[PQNConfig]):
    """Regresses Q(s, a) on `G[t] = r[t] + γ ((1 − λ) max Q(s[t + 1], ·) + λ G[t + 1])`.

    The targets come from the parameters that collected the rollout. A Q head's value is its maximum, so they are
    the ordinary λ-returns.
    """

    def run_iteration(self, env_steps: int) -> tuple[list[Rollout], list[Metrics]]:
        algo = self.algo
        epsilon = interpolate_linearly(algo.epsilon_start, algo.epsilon_end, algo.epsilon_steps, env_steps)
        self.set_epsilon(epsilon)
        rollouts, metrics = super().run_iteration(env_steps)
        return rollouts, [*metrics, {"epsilon": epsilon}]

    def collect_targets(self, env_steps: int) -> tuple[list[Rollout], dict[str, Tensor]]:
        rollouts, returns = self.collect_rollouts_with_returns(self.algo.q_lambda)
        return rollouts, {"returns": returns}

    def compute_loss(self, output: NetworkOutput, batch: Mapping[str, Tensor]) -> tuple[Tensor, LossTerms]:
        q_values = gather_actions(output.logits, batch["actions"])
        terms = {
            "mean_q": q_values.mean(),
            "explained_variance": compute_explained_variance(q_values.detach(), batch["returns"]),
        }
        return F.mse_loss(q_values, batch["returns"]), terms
