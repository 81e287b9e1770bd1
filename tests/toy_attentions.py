"""Attentions that a user might write. Use them as `toy_attentions.Name`."""

import torch
from torch import nn

from attnrl.networks import Attended, Attention


class GateAttention(Attention):
    """Two sigmoid masks, whose effect is scaled by a gain that starts at zero."""

    uses_hidden = False

    def __init__(self, shape, hidden_size):
        super().__init__(shape, hidden_size)
        self.masks = nn.Conv2d(shape[0], 2, 1)
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(self, features, hidden, maps):
        weights = maps.show("gates", self.masks(features).sigmoid())
        return Attended((features * (1 + self.gain * weights.sum(1, keepdim=True))).flatten(1))


class UnappliedAttention(GateAttention):
    """Ignores the weights that `maps.show` returns."""

    def forward(self, features, hidden, maps):
        weights = self.masks(features).sigmoid()
        maps.show("gates", weights)
        return Attended((features * weights.sum(1, keepdim=True)).flatten(1))


class SampledAttention(GateAttention):
    def forward(self, features, hidden, maps):
        weights = maps.show("regions", self.masks(features)[:, 0].sigmoid())
        indices = weights.flatten(1).multinomial(1)
        return Attended(features.flatten(2).take_along_dim(indices[:, None], dim=2).flatten(1))


class TorchAttention(Attention):
    """PyTorch's fused layers. They need a `hidden_size` that 4 divides."""

    def __init__(self, shape, hidden_size):
        super().__init__(shape, hidden_size)
        self.lstm = nn.LSTM(shape[0], hidden_size, batch_first=True)
        self.attention = nn.MultiheadAttention(hidden_size, 4, batch_first=True)

    def forward(self, features, hidden, maps):
        tokens, _ = self.lstm(features.flatten(2).mT)
        return Attended(self.attention(tokens, tokens, tokens, need_weights=False)[0][:, -1])


class DefaultHeadsAttention(GateAttention):
    """Has its own default for `heads`, which is also a config key."""

    def __init__(self, shape, hidden_size, heads=2):
        super().__init__(shape, hidden_size)
        self.masks = nn.Conv2d(shape[0], heads, 1)
