"""Heads, which map the recurrent core's output to logits or Q-values, and a value."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from attnrl.envs import EnvSpec
from attnrl.networks.distributions import MASKED_LOGIT
from attnrl.networks.kernels.deferred import Linear
from attnrl.networks.layers import Float32, NormClass, build_dense_layers, mark_orthogonal


class Head(nn.Module):
    """The parameters of the policy's distribution, and a state value."""

    def __init__(self, sizes: Sequence[int], spec: EnvSpec, has_value_layer: bool, norm_class: NormClass) -> None:
        super().__init__()
        self.layers = build_dense_layers(sizes, norm_class)
        output_layer: nn.Module = mark_orthogonal(Linear(sizes[-1], spec.action_count), gain=0.01)
        if spec.action_kind == "continuous":
            output_layer = nn.Sequential(output_layer, _AppendLogStd(spec.action_count))
        self.actions = Float32(output_layer)
        self.value = Float32(mark_orthogonal(Linear(sizes[-1], 1), gain=1)) if has_value_layer else None

    def forward(
        self, x: Tensor, branch_value: Tensor | None, invalid_actions: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        x = self.layers(x).float()
        return _mask_logits(self.actions(x), invalid_actions), self.value(x).squeeze(1) if self.value else branch_value


class QHead(Head):
    """Q-values and their maximum. Given a state value, its own or a branch's, it is a dueling head."""

    def forward(
        self, x: Tensor, branch_value: Tensor | None, invalid_actions: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        q_values, value = super().forward(x, branch_value)
        if value is not None:
            q_values = value.unsqueeze(1) + q_values - q_values.mean(1, keepdim=True)
        q_values = _mask_logits(q_values, invalid_actions)
        return q_values, q_values.amax(1)


class _AppendLogStd(nn.Module):
    """Appends a learned log standard deviation, which does not depend on the state, to a Gaussian's means."""

    def __init__(self, dimension_count: int) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((dimension_count,), -0.7))  # half the distance from center to bound

    def forward(self, means: Tensor) -> Tensor:
        return torch.cat([means, self.log_std.expand_as(means)], dim=1)


def _mask_logits(logits: Tensor, invalid_actions: Tensor | None) -> Tensor:
    return logits if invalid_actions is None else logits.masked_fill(invalid_actions, MASKED_LOGIT)
