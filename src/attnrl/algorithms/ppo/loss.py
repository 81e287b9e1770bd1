"""The loss of PPO."""

import torch
from torch import Tensor

from attnrl.algorithms.common.losses import LossTerms, add_value_and_entropy_losses


def compute_ppo_loss(
    log_probabilities: Tensor,
    entropies: Tensor,
    values: Tensor,
    returns: Tensor,
    advantages: Tensor,
    old_log_probabilities: Tensor,
    clip_range: float,
    value_weight: float,
    entropy_weight: float,
) -> tuple[Tensor, LossTerms]:
    """Return the mean loss of Schulman et al. 2017, and its terms.

    With r = π(a) / π_old(a), it is
    `−min(r Â, clip(r, 1 ± clip_range) Â) + value_weight (G − V)² − entropy_weight H(π)`.

    Args:
        log_probabilities: [T, B], log π(a) of the actions that were taken.
        entropies: [T, B], H(π).
        values: [T, B], the critic's V.
        returns: [T, B], the targets G.
        advantages: [T, B], the estimates Â.
        old_log_probabilities: [T, B], log π_old(a) under the policy that collected the rollout.
    """
    ratio = (log_probabilities - old_log_probabilities).exp()
    clipped_ratio = ratio.clamp(1 - clip_range, 1 + clip_range)
    policy_loss = -torch.minimum(ratio * advantages, clipped_ratio * advantages).mean()
    loss, terms = add_value_and_entropy_losses(policy_loss, entropies, values, returns, value_weight, entropy_weight)
    return loss, terms | {"clipped_share": (ratio != clipped_ratio).float().mean()}
