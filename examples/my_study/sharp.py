import torch
from torch import nn

from attnrl.networks import Attended, Attention


class SharpAttention(Attention):
    """Dot-product attention over regions: the query comes from the LSTM's hidden state."""

    def __init__(self, shape, hidden_size, temperature):
        super().__init__(shape, hidden_size)
        channels, height, width = shape
        self.query = nn.Linear(hidden_size, channels)
        self.position = nn.Parameter(torch.randn(height * width, channels))
        self.norm = nn.LayerNorm(channels)
        self.temperature = temperature

    def forward(self, features, hidden, maps):
        regions = features.flatten(2).transpose(1, 2)  # [N, H W, C]
        scores = (regions * self.query(hidden).unsqueeze(1)).sum(-1) / self.temperature
        weights = maps.show("regions", scores.softmax(-1).unflatten(1, features.shape[2:]))
        pooled = (weights.flatten(1).unsqueeze(-1) * regions * self.position).sum(1)
        return Attended(self.norm(pooled))
