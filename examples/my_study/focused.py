import torch
from sharp import SharpAttention


class FocusedAttention(SharpAttention):
    """Penalizes the entropy of its map."""

    def __init__(self, shape, hidden_size, temperature, entropy_weight):
        super().__init__(shape, hidden_size, temperature)
        self.entropy_weight = entropy_weight

    def forward(self, features, hidden, maps):
        attended = super().forward(features, hidden, maps)
        entropy = torch.special.entr(maps["regions"].float() + 1e-8).sum((1, 2))
        self.add_loss("map_entropy", self.entropy_weight * entropy)
        return attended
