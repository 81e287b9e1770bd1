"""Top-down attention: queries from the recurrent state, with a spatial basis (Mott et al. 2019)."""

import torch
from torch import Tensor, nn

from attnrl.networks.attention.base import Attended, Attention, Maps
from attnrl.networks.attention.pooling import RegionPooling, flatten_regions, mix_with_uniform
from attnrl.networks.kernels.deferred import Linear
from attnrl.networks.layers import mark_orthogonal

_MAX_FREQUENCY_COUNT = 8  # along each axis


class QueryAttention(Attention):
    """An MLP maps the hidden state to one query per head. A region's key is its features and its spatial basis.

    So a query can select by content, by position, or both. The output is the pooled features, then each head's
    weighted sum of the basis, which tells where it attended.
    """

    basis: Tensor

    def __init__(
        self,
        shape: tuple[int, ...],
        hidden_size: int,
        heads: int,
        score_width: int,
        weight_floor: float,
        pooling_width: int,
        rescale_regions: bool,
        position_code: bool,
        layer_norm: bool,
    ) -> None:
        super().__init__(shape, hidden_size)
        channels, height, width = shape
        self.pool = RegionPooling(shape, pooling_width, rescale_regions, position_code, layer_norm, heads)
        self.register_buffer("basis", torch.kron(_compute_cosines(height), _compute_cosines(width)))  # [H W, U V]
        self.key_size = channels + self.basis.shape[1]
        self.query = nn.Sequential(
            mark_orthogonal(Linear(hidden_size, score_width), gain=1),
            nn.Tanh(),  # with a ReLU, the zero state of an episode's first step would give this layer no gradient
            mark_orthogonal(Linear(score_width, heads * self.key_size), gain=1),
        )
        self.weight_floor = weight_floor

    def forward(self, features: Tensor, hidden: Tensor, maps: Maps) -> Attended:
        regions = flatten_regions(features)
        queries = self.query(hidden).unflatten(1, (-1, self.key_size)) * self.key_size**-0.5
        content_queries, position_queries = queries.split([regions.shape[2], self.basis.shape[1]], dim=2)
        scores = content_queries @ regions.mT + position_queries @ self.basis.T
        weights = mix_with_uniform(scores.softmax(2), self.weight_floor)
        weights = maps.show("regions", weights.unflatten(2, features.shape[2:])).flatten(2)
        return Attended(torch.cat([self.pool(regions, weights), (weights @ self.basis).flatten(1)], dim=1))


def _compute_cosines(position_count: int) -> Tensor:
    """Return the lowest frequencies of the discrete cosine basis, as [position_count, frequencies]."""
    centers = (torch.arange(position_count) + 0.5) / position_count
    return torch.outer(centers, torch.pi * torch.arange(min(position_count, _MAX_FREQUENCY_COUNT))).cos()
