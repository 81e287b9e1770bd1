"""The targets and the loss of DQN."""

import torch
import torch.nn.functional as F
from torch import Tensor

from attnrl.algorithms.common.losses import LossTerms, gather_actions


def compute_q_targets(rewards: Tensor, discounts: Tensor, next_q: Tensor, next_q_selector: Tensor) -> Tensor:
    """Return `rewards + discounts next_q[argmax next_q_selector]` (Mnih et al. 2015).

    Args:
        rewards: [...], summed over n steps.
        discounts: [...], of the bootstrap value.
        next_q: [..., A], the target network's Q-values after those steps.
        next_q_selector: [..., A], the online network's for double Q-learning (van Hasselt et al. 2016), or `next_q`.
    """
    return rewards + discounts * gather_actions(next_q, next_q_selector.argmax(-1))


def compute_q_loss(q_values: Tensor, targets: Tensor, weights: Tensor, huber: bool) -> tuple[Tensor, LossTerms]:
    """Return the weighted mean of the squared or Huber TD error, and the terms to log. All tensors have one shape.

    Entries with a weight of 0 are masked by arithmetic, because a CUDA graph cannot index by a mask.
    """
    mask = weights > 0

    def compute_mean(x: Tensor) -> Tensor:
        return torch.where(mask, x, 0).sum() / mask.sum().clamp(min=1)

    def compute_variance(x: Tensor) -> Tensor:
        return compute_mean((x - compute_mean(x)).square())

    losses = (F.huber_loss if huber else F.mse_loss)(q_values, targets, reduction="none")
    q_values = q_values.detach()
    return compute_mean(weights * losses), {
        "mean_q": compute_mean(q_values),
        "explained_variance": 1 - compute_variance(targets - q_values) / compute_variance(targets),
    }
