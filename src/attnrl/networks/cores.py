"""Recurrent cores: the layers over time between the attention and the head."""

import torch
from torch import Tensor, nn

from attnrl.networks.auxiliary_losses import NetworkComponent
from attnrl.networks.kernels.deferred import Linear
from attnrl.networks.layers import NormClass, build_dense_layers, mark_orthogonal


class RecurrentCore(NetworkComponent):
    """Subclass it and implement `compute_step` for your own core.

    The state is one fp32 tensor [B, state_size] that starts as zeros, so that replay, export and episode resets do
    not depend on its contents. Its first `hidden_size` columns are the hidden state that an attention receives.
    """

    shows_maps = False  # if True, `forward` also receives the network's `Maps`

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.output_size = hidden_size
        self.state_size = hidden_size

    def compute_step(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Map `x` [B, input_size] and `state` [B, state_size] to the output [B, hidden_size] and the next state."""
        raise NotImplementedError

    def forward(self, x: Tensor, state: Tensor, episode_start: Tensor) -> tuple[Tensor, Tensor]:
        """Map `x` [T, B, D] to the outputs [T, B, H] and the last state. `episode_start` [T, B, 1] resets the state."""
        outputs = []
        for x_t, episode_start_t in zip(x, episode_start, strict=True):
            output, state = self.compute_step(x_t, state.masked_fill(episode_start_t, 0).to(x.dtype))
            outputs.append(output)
        return torch.stack(outputs), state.float()

    def get_hidden_state(self, state: Tensor) -> Tensor:
        return state[:, : self.output_size]


class FeedForwardCore(RecurrentCore):
    """A plain hidden layer, with an empty state."""

    def __init__(self, input_size: int, hidden_size: int, norm_class: NormClass = nn.Identity) -> None:
        super().__init__(input_size, hidden_size)
        self.layer = build_dense_layers([input_size, hidden_size], norm_class)
        self.state_size = 0

    def forward(self, x: Tensor, state: Tensor, episode_start: Tensor) -> tuple[Tensor, Tensor]:
        return apply_per_step(self.layer, x), state


class LSTM(RecurrentCore):
    """The standard LSTM. Its state is the hidden state, then the cell state."""

    def __init__(self, input_size: int, hidden_size: int, norm_class: NormClass = nn.Identity) -> None:
        super().__init__(input_size, hidden_size)
        self.input = mark_orthogonal(Linear(input_size, 4 * hidden_size), gain=1)
        self.recurrent = mark_orthogonal(Linear(hidden_size, 4 * hidden_size, bias=False), gain=1)
        self.norm = norm_class(hidden_size)
        self.state_size = 2 * hidden_size

    def forward(self, x: Tensor, state: Tensor, episode_start: Tensor) -> tuple[Tensor, Tensor]:
        size = self.output_size
        outputs = []
        for projected_input, episode_start_t in zip(self.input(x), episode_start, strict=True):
            hidden, cell = state.masked_fill(episode_start_t, 0).chunk(2, dim=1)
            preactivations = (projected_input + self.recurrent(hidden.to(x.dtype))).float()
            gates, candidate = preactivations.split([3 * size, size], dim=1)
            input_gate, forget_gate, output_gate = gates.sigmoid().chunk(3, dim=1)
            cell = forget_gate * cell + input_gate * candidate.tanh()
            hidden = output_gate * cell.tanh()
            state = torch.cat([hidden, cell], dim=1)
            outputs.append(hidden)
        return apply_per_step(self.norm, torch.stack(outputs).to(x.dtype)), state


class GRU(RecurrentCore):
    """The GRU as PyTorch defines it: the reset gate applies after the recurrent weights."""

    def __init__(self, input_size: int, hidden_size: int, norm_class: NormClass = nn.Identity) -> None:
        super().__init__(input_size, hidden_size)
        self.input = mark_orthogonal(Linear(input_size, 3 * hidden_size), gain=1)
        self.recurrent = mark_orthogonal(Linear(hidden_size, 3 * hidden_size), gain=1)
        self.norm = norm_class(hidden_size)

    def forward(self, x: Tensor, state: Tensor, episode_start: Tensor) -> tuple[Tensor, Tensor]:
        sizes = [2 * self.output_size, self.output_size]
        outputs = []
        for input_gates, input_candidate, episode_start_t in zip(
            *self.input(x).float().split(sizes, dim=2), episode_start, strict=True
        ):
            state = state.masked_fill(episode_start_t, 0)
            recurrent_gates, recurrent_candidate = self.recurrent(state.to(x.dtype)).float().split(sizes, dim=1)
            reset_gate, update_gate = (input_gates + recurrent_gates).sigmoid().chunk(2, dim=1)
            candidate = input_candidate.addcmul(reset_gate, recurrent_candidate).tanh()
            state = candidate.lerp(state, update_gate)
            outputs.append(state)
        return apply_per_step(self.norm, torch.stack(outputs).to(x.dtype)), state


class Conv1dLSTM(RecurrentCore):
    """Chang et al. 2022: a causal convolution over time that keeps the channel count, then an LSTM.

    The state is the LSTM's, then the convolution's last inputs, oldest first.
    """

    def __init__(
        self, input_size: int, hidden_size: int, kernel_size: int, norm_class: NormClass = nn.Identity
    ) -> None:
        super().__init__(input_size, hidden_size)
        self.convolution = mark_orthogonal(Linear(kernel_size * input_size, input_size), gain=1)
        self.norm = norm_class(input_size)
        self.lstm = LSTM(input_size, hidden_size, norm_class)
        self._state_sizes = [self.lstm.state_size, (kernel_size - 1) * input_size]
        self.state_size = sum(self._state_sizes)

    def forward(self, x: Tensor, state: Tensor, episode_start: Tensor) -> tuple[Tensor, Tensor]:
        state, history = state.split(self._state_sizes, dim=1)
        windows = []
        for x_t, episode_start_t in zip(x.float(), episode_start, strict=True):
            windows.append(torch.cat([history.masked_fill(episode_start_t, 0), x_t], dim=1))
            history = windows[-1][:, x.shape[-1] :]
        convolved = self.convolution(torch.stack(windows).to(x.dtype))
        outputs, state = self.lstm(apply_per_step(self.norm, convolved), state, episode_start)
        return outputs, torch.cat([state, history], dim=1)


def apply_per_step(layer: nn.Module, x: Tensor) -> Tensor:
    return x if isinstance(layer, nn.Identity) else layer(x.flatten(0, 1)).unflatten(0, x.shape[:2])
