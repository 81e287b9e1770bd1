"""The attentions of Ling et al. 2020: over regions (VAM), over channels (FAM), and both (DAM)."""

from torch import Tensor, nn

from attnrl.networks.attention.base import Attended, Attention, Maps
from attnrl.networks.attention.pooling import RegionPooling, flatten_regions, mix_with_uniform
from attnrl.networks.kernels.deferred import Linear
from attnrl.networks.layers import flatten_features, mark_orthogonal


class AdditiveScore(nn.Module):
    """Softmax over K items of Linear(tanh(Linear(item) + W hidden)), mixed with uniform weights."""

    def __init__(self, item_size: int, hidden_size: int, width: int, weight_floor: float, head_count: int = 1) -> None:
        super().__init__()
        self.item = mark_orthogonal(Linear(item_size, width, bias=False), gain=1)
        self.hidden = mark_orthogonal(Linear(hidden_size, width), gain=1)  # one bias serves the sum
        self.out = mark_orthogonal(Linear(width, head_count, bias=False), gain=1)  # a softmax ignores a bias
        self.weight_floor = weight_floor

    def forward(self, items: Tensor, hidden: Tensor) -> Tensor:
        """Map [N, K, item_size] and [N, hidden_size] to weights [N, heads, K] that sum to 1."""
        # tanh(x) = 2 sigmoid(2 x) - 1, which is several times faster. The softmax ignores the constant.
        activations = (2 * self.hidden(hidden)).unsqueeze(1).add(self.item(items), alpha=2).sigmoid_()
        if self.out.out_features == 1:  # faster than a matrix product with one column
            scores = (activations * self.out.weight).sum(-1).unsqueeze(1)
        else:
            scores = self.out(activations).mT
        return mix_with_uniform((2 * scores).softmax(-1), self.weight_floor)


class UniformAttention(Attention):
    uses_hidden = False

    def __init__(
        self,
        shape: tuple[int, ...],
        hidden_size: int,
        pooling_width: int,
        rescale_regions: bool,
        position_code: bool,
        layer_norm: bool,
    ) -> None:
        super().__init__(shape, hidden_size)
        self.pool = RegionPooling(shape, pooling_width, rescale_regions, position_code, layer_norm)

    def forward(self, features: Tensor, hidden: Tensor, maps: Maps) -> Attended:
        regions = flatten_regions(features)
        return Attended(self.pool(regions, 1 / regions.shape[1]))


class RegionAttention(Attention):
    def __init__(
        self,
        shape: tuple[int, ...],
        hidden_size: int,
        score_width: int,
        weight_floor: float,
        pooling_width: int,
        rescale_regions: bool,
        position_code: bool,
        layer_norm: bool,
        heads: int = 1,
    ) -> None:
        super().__init__(shape, hidden_size)
        self.score = AdditiveScore(shape[0], hidden_size, score_width, weight_floor, heads)
        self.pool = RegionPooling(shape, pooling_width, rescale_regions, position_code, layer_norm, heads)
        self.map_shape = shape[1:] if heads == 1 else (heads, *shape[1:])

    def forward(self, features: Tensor, hidden: Tensor, maps: Maps) -> Attended:
        regions = flatten_regions(features)
        weights = self.score(regions, hidden)
        applied_weights = maps.show("regions", weights.reshape(-1, *self.map_shape))
        return Attended(self.pool(regions, applied_weights.reshape_as(weights)))


class ChannelAttention(Attention):
    def __init__(
        self, shape: tuple[int, ...], hidden_size: int, score_width: int, weight_floor: float, rescale_channels: bool
    ) -> None:
        super().__init__(shape, hidden_size)
        channels, height, width = shape
        self.score = AdditiveScore(height * width, hidden_size, score_width, weight_floor)
        self.gain = channels if rescale_channels else 1  # so that equal weights change nothing

    def apply_weights(self, features: Tensor, hidden: Tensor, maps: Maps) -> Tensor:
        weights = maps.show("channels", self.score(features.flatten(2).contiguous(), hidden).squeeze(1))
        return features * (weights * self.gain)[..., None, None]

    def forward(self, features: Tensor, hidden: Tensor, maps: Maps) -> Attended:
        return Attended(flatten_features(self.apply_weights(features, hidden, maps)))


class DoubleAttention(Attention):
    def __init__(
        self,
        shape: tuple[int, ...],
        hidden_size: int,
        score_width: int,
        weight_floor: float,
        rescale_channels: bool,
        pooling_width: int,
        rescale_regions: bool,
        position_code: bool,
        layer_norm: bool,
        heads: int = 1,
    ) -> None:
        super().__init__(shape, hidden_size)
        self.channels = ChannelAttention(shape, hidden_size, score_width, weight_floor, rescale_channels)
        self.regions = RegionAttention(
            shape,
            hidden_size,
            score_width,
            weight_floor,
            pooling_width,
            rescale_regions,
            position_code,
            layer_norm,
            heads,
        )

    def forward(self, features: Tensor, hidden: Tensor, maps: Maps) -> Attended:
        return self.regions(self.channels.apply_weights(features, hidden, maps), hidden, maps)
