"""Attentions that split the network into a policy branch and a value branch."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from attnrl.networks.attention.base import Attended, Attention, Maps
from attnrl.networks.kernels.deferred import Linear
from attnrl.networks.layers import Float32, flatten_features, mark_orthogonal

_MAX_UNSTRIDED_MAP_SIZE = 11


def _build_convolutions(channels: Sequence[int], stride: int = 1) -> nn.Sequential:
    layers = nn.Sequential()
    for input_channels, output_channels in pairwise(channels):
        layers.extend(
            [mark_orthogonal(nn.Conv2d(input_channels, output_channels, 3, stride, padding=1)), nn.ReLU(inplace=True)]
        )
    return layers


def _build_policy_convolution(shape: tuple[int, ...], channels: int) -> nn.Sequential:
    """A large feature map gets stride 2, which limits the recurrent core's input size."""
    return _build_convolutions([shape[0], channels], stride=2 if shape[1] > _MAX_UNSTRIDED_MAP_SIZE else 1)


class BranchAttention(Attention):
    """Fukui et al.: the value is the maximum of a map f, and the policy receives (1 + f) times the features."""

    uses_hidden = False
    has_value_branch = True

    def __init__(
        self,
        shape: tuple[int, ...],
        hidden_size: int,
        value_channels: Sequence[int],
        policy_channels: int,
        squash: bool,
    ) -> None:
        super().__init__(shape, hidden_size)
        channels = [shape[0], *value_channels]
        self.value = _build_convolutions(channels)
        self.value_map = Float32(mark_orthogonal(nn.Conv2d(channels[-1], 1, 3, padding=1), gain=0.1))
        self.policy = _build_policy_convolution(shape, policy_channels)
        self.squash = squash

    def forward(self, features: Tensor, hidden: Tensor, maps: Maps) -> Attended:
        value_map = self.value_map(self.value(features)).squeeze(1)
        weights = maps.show("value", value_map.sigmoid() if self.squash else value_map)
        attended = features * (1 + weights).unsqueeze(1).to(features.dtype)
        return Attended(flatten_features(self.policy(attended)), value_map.amax((1, 2)))


class MaskAttention(Attention):
    """Itaya et al.: each branch multiplies its features by its own mask, a 1×1 convolution and a sigmoid."""

    uses_hidden = False
    has_value_branch = True

    def __init__(
        self, shape: tuple[int, ...], hidden_size: int, value_channels: Sequence[int], policy_channels: int
    ) -> None:
        super().__init__(shape, hidden_size)
        channels = [shape[0], *value_channels]
        self.policy_mask = mark_orthogonal(nn.Conv2d(shape[0], 1, 1), gain=0.1)
        self.value_mask = mark_orthogonal(nn.Conv2d(shape[0], 1, 1), gain=0.1)
        self.policy = _build_policy_convolution(shape, policy_channels)
        self.value = _build_convolutions(channels)
        self.value_out = Float32(mark_orthogonal(Linear(channels[-1] * shape[1] * shape[2], 1), gain=0.1))

    def forward(self, features: Tensor, hidden: Tensor, maps: Maps) -> Attended:
        policy_mask = maps.show("policy", self.policy_mask(features).squeeze(1).sigmoid())
        value_mask = maps.show("value", self.value_mask(features).squeeze(1).sigmoid())
        value = self.value_out(flatten_features(self.value(features) * value_mask.unsqueeze(1))).squeeze(1)
        return Attended(flatten_features(self.policy(features * policy_mask.unsqueeze(1))), value)
