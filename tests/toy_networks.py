"""Network components that a user might write. Use them as `toy_networks.Name`."""

import torch
from torch import nn

from attnrl.networks import Encoder, RecurrentCore


class DropoutEncoder(Encoder):
    def __init__(self, shape, probability):
        super().__init__(shape)
        self.dropout = nn.Dropout(probability)

    def forward(self, x):
        return self.dropout(x)


class GRUCore(RecurrentCore):
    """A GRU whose state also holds the step count of the episode, which scales the output."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.gru = nn.GRUCell(input_size, hidden_size)
        self.state_size = hidden_size + 1

    def compute_step(self, x, state):
        hidden = self.gru(x, self.get_hidden_state(state))
        step_count = state[:, -1:] + 1
        return hidden * step_count, torch.cat([hidden, step_count], dim=1)
