"""Self-attention over regions (Zambaldi et al. 2019, Manchin et al. 2019)."""

import math

import torch
from torch import Tensor, nn

from attnrl.networks.attention.base import Attended, Attention, Maps
from attnrl.networks.attention.pooling import RegionPooling, flatten_regions
from attnrl.networks.kernels.deferred import Linear
from attnrl.networks.layers import build_dense_layers, mark_orthogonal

_POSITION_STD = 0.5


class SelfAttention(Attention):
    """Each region attends over all regions, and adds an MLP of the result to its features.

    The regions are then pooled as in `UniformAttention`. The map is the mean weight that each region receives.
    """

    uses_hidden = False

    def __init__(
        self,
        shape: tuple[int, ...],
        hidden_size: int,
        heads: int,
        score_width: int,
        pooling_width: int,
        rescale_regions: bool,
        position_code: bool,
        layer_norm: bool,
    ) -> None:
        super().__init__(shape, hidden_size)
        channels, height, width = shape
        self.head_size = math.ceil(score_width / heads)
        self.position = nn.Parameter(_POSITION_STD * torch.randn(height * width, channels))
        self.norm = nn.LayerNorm(channels)
        self.query_key_value = mark_orthogonal(Linear(channels, 3 * heads * self.head_size), gain=1)
        self.output = nn.Sequential(
            *build_dense_layers([heads * self.head_size, channels]),
            mark_orthogonal(Linear(channels, channels), gain=0.1),  # so that the block starts near the identity
        )
        self.pool = RegionPooling(shape, pooling_width, rescale_regions, position_code, layer_norm)

    def forward(self, features: Tensor, hidden: Tensor, maps: Maps) -> Attended:
        regions = flatten_regions(features)
        projections = self.query_key_value(self.norm(regions + self.position))
        # Each is [N, heads, H W, head_size].
        queries, keys, values = projections.unflatten(2, (3, -1, self.head_size)).permute(2, 0, 3, 1, 4)
        weights = ((queries * self.head_size**-0.5) @ keys.mT).softmax(3)
        weights = maps.show("regions", weights.unflatten(3, features.shape[2:])).flatten(3)
        regions = regions + self.output((weights @ values).transpose(1, 2).flatten(2))
        return Attended(self.pool(regions, 1 / regions.shape[1]))
