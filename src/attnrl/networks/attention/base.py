"""The interface of an attention mechanism."""

import math
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

from attnrl.networks.auxiliary_losses import NetworkComponent
from attnrl.networks.layers import flatten_features


class Maps(dict[str, Tensor]):
    """Attention weights by name: [N, H, W] or [N, heads, H, W] over regions, or [N, C] over channels or time.

    Logging, video and export read these, and do not depend on the attention's class. `equalize` selects the maps that
    are replaced by their means: all, one by its name, or one head as `name[index]`. So are those in `uniform_names`.
    """

    def __init__(self, equalize: bool | str = False, uniform_names: Collection[str] = ()) -> None:
        super().__init__()
        self.equalize = equalize
        self.uniform_names = uniform_names

    def is_equalized(self, name: str) -> bool:
        return self.equalize in (True, name) or name in self.uniform_names

    def show(self, name: str, weights: Tensor) -> Tensor:
        """Record `weights` as `name`, and return the weights to apply, which a control or a test makes uniform.

        Weights [N, heads, queries, H, W] are equalized for each query, and recorded as their mean over the queries.
        """
        if self.is_equalized(name):
            weights = _equalize(weights)
        elif self.equalize and weights.ndim > 3:
            heads = enumerate(weights.split(1, dim=1))
            weights = torch.cat(
                [_equalize(head) if self.is_equalized(f"{name}[{i}]") else head for i, head in heads], 1
            )
        self[name] = weights.mean(2) if weights.ndim == 5 else weights
        return weights


def _get_position_axes(weights: Tensor) -> tuple[int, ...]:
    return (-1,) if weights.ndim < 3 else (-2, -1)


def _equalize(weights: Tensor) -> Tensor:
    return weights.mean(_get_position_axes(weights), keepdim=True).expand_as(weights)


class Attended(NamedTuple):
    features: Tensor  # [N, D], for the recurrent core
    value: Tensor | None = None  # [N], from an attention with a value branch


class Attention(NetworkComponent):
    """Subclass it for a custom attention. The constructor also receives each `attention.*` key that it names."""

    needs_image = True  # features are [N, C, H, W]
    uses_hidden = True  # if not, learning runs it on all time steps at once
    has_value_branch = False

    def __init__(self, shape: tuple[int, ...], hidden_size: int) -> None:
        super().__init__()

    def forward(self, features: Tensor, hidden: Tensor, maps: Maps) -> Attended:
        """`hidden` [N, hidden_size] is the recurrent core's hidden state from the previous step."""
        raise NotImplementedError


class NoAttention(Attention):
    needs_image = False
    uses_hidden = False

    def forward(self, features: Tensor, hidden: Tensor, maps: Maps) -> Attended:
        return Attended(flatten_features(features))


def compute_normalized_entropy(weights: Tensor) -> Tensor:
    """Return the mean entropy of each head of the maps `weights` [N, ...], scaled from 0 (one-hot) to 1 (uniform)."""
    mass = weights.flatten(_get_position_axes(weights)[0]).float()
    mass = mass - mass.amin(-1, keepdim=True).clamp(max=0) + 1e-8  # the gradient at a weight of 0 is infinite
    entropy = torch.special.entr(mass / mass.sum(-1, keepdim=True)).sum(-1)
    return entropy.mean() / math.log(max(mass.shape[-1], 2))
