"""The policy's distribution over each kind of action, as functions of the network's `logits` [..., A]."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from attnrl.envs import EnvSpec

MASKED_LOGIT = -1e9  # finite, so that its product with a probability of 0 is 0


class ActionDistribution(nn.Module):
    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        self.spec = spec

    def sample_actions(self, logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one action for each row of `logits` [B, A]."""
        return self.spec.select_best_actions(logits + rng.gumbel(size=logits.shape))

    def compute_log_probabilities(self, logits: Tensor, actions: Tensor) -> Tensor:
        """Return log π(a) [...]."""
        raise NotImplementedError

    def compute_entropy(self, logits: Tensor) -> Tensor:
        """Return H(π) [...]."""
        raise NotImplementedError


class Categorical(ActionDistribution):
    """For actions [...]."""

    def compute_log_probabilities(self, logits: Tensor, actions: Tensor) -> Tensor:
        return logits.log_softmax(-1).gather(-1, actions.unsqueeze(-1)).squeeze(-1)

    def compute_entropy(self, logits: Tensor) -> Tensor:
        log_policy = logits.log_softmax(-1)
        return -(log_policy.exp() * log_policy).sum(-1)


class MultiCategorical(Categorical):
    """Independent categoricals for actions [..., K]. Their logits are concatenated."""

    indices: Tensor
    is_padding: Tensor

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        counts = torch.tensor(spec.choice_counts).unsqueeze(1)
        choices = torch.arange(max(spec.choice_counts))
        self.register_buffer("indices", counts.cumsum(0) - counts + choices % counts, persistent=False)
        self.register_buffer("is_padding", choices >= counts, persistent=False)

    def split_logits(self, logits: Tensor) -> Tensor:
        """Return [..., K, the largest choice count], padded with masked logits."""
        grouped = logits.index_select(-1, self.indices.flatten()).unflatten(-1, self.indices.shape)
        return grouped.masked_fill(self.is_padding, MASKED_LOGIT)

    def compute_log_probabilities(self, logits: Tensor, actions: Tensor) -> Tensor:
        return super().compute_log_probabilities(self.split_logits(logits), actions).sum(-1)

    def compute_entropy(self, logits: Tensor) -> Tensor:
        return super().compute_entropy(self.split_logits(logits)).sum(-1)


class Gaussian(ActionDistribution):
    """For actions [..., K]. `logits` are K means, then K log standard deviations. The env clips a sample."""

    def sample_actions(self, logits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        size = self.spec.action_count
        return logits[:, :size] + np.exp(logits[:, size:]) * rng.standard_normal((len(logits), size), np.float32)

    def compute_log_probabilities(self, logits: Tensor, actions: Tensor) -> Tensor:
        mean, log_std = logits.chunk(2, dim=-1)
        return -(((actions - mean) / log_std.exp()).square() / 2 + log_std + math.log(2 * math.pi) / 2).sum(-1)

    def compute_entropy(self, logits: Tensor) -> Tensor:
        return (logits[..., self.spec.action_count :] + math.log(2 * math.pi * math.e) / 2).sum(-1)


def create_distribution(spec: EnvSpec) -> ActionDistribution:
    return {"discrete": Categorical, "multi_discrete": MultiCategorical, "continuous": Gaussian}[spec.action_kind](spec)
