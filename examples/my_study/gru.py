from torch import nn

from attnrl.networks import RecurrentCore


class GRUCore(RecurrentCore):
    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.cell = nn.GRUCell(input_size, hidden_size)

    def compute_step(self, x, state):
        hidden = self.cell(x, state)
        return hidden, hidden
