"""Terms that several algorithms' losses share, as pure functions of [T, B, ...] tensors."""

import torch.nn.functional as F
from torch import Tensor

type LossTerms = dict[str, Tensor]  # scalars that are logged by name


def gather_actions(action_values: Tensor, actions: Tensor) -> Tensor:
    """Return the entry of `action_values` [..., A] for each of `actions` [...]."""
    return action_values.gather(-1, actions.unsqueeze(-1)).squeeze(-1)


def compute_explained_variance(values: Tensor, returns: Tensor) -> Tensor:
    """Return 1 − Var(returns − values) / Var(returns): 1 for a perfect critic, and 0 for a constant one."""
    return 1 - (returns - values).var(correction=0) / returns.var(correction=0)


def add_value_and_entropy_losses(
    policy_loss: Tensor, entropies: Tensor, values: Tensor, returns: Tensor, value_weight: float, entropy_weight: float
) -> tuple[Tensor, LossTerms]:
    """Return `policy_loss + value_weight mean((returns − values)²) − entropy_weight mean(entropies)`, and its terms."""
    value_loss = F.mse_loss(values, returns)
    policy_entropy = entropies.mean()
    terms = {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "policy_entropy": policy_entropy,
        "explained_variance": compute_explained_variance(values.detach(), returns),
    }
    return policy_loss + value_weight * value_loss - entropy_weight * policy_entropy, terms
