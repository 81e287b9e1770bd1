"""The loss of A2C and A3C."""

from torch import Tensor

from attnrl.algorithms.common.losses import LossTerms, add_value_and_entropy_losses


def compute_actor_critic_loss(
    log_probabilities: Tensor,
    entropies: Tensor,
    values: Tensor,
    returns: Tensor,
    value_weight: float,
    entropy_weight: float,
) -> tuple[Tensor, LossTerms]:
    """Return the loss of Mnih et al. 2016, summed over time and averaged over environments, and its terms per step.

    At each step it is `−log π(a) (G − V) + value_weight (G − V)² − entropy_weight H(π)`. No gradient flows through
    the advantage G − V of the first term.

    Args:
        log_probabilities: [T, B], log π(a) of the actions that were taken.
        entropies: [T, B], H(π).
        values: [T, B], the critic's V.
        returns: [T, B], the targets G.
    """
    policy_loss = -(log_probabilities * (returns - values.detach())).mean()
    loss, terms = add_value_and_entropy_losses(policy_loss, entropies, values, returns, value_weight, entropy_weight)
    return len(values) * loss, terms
