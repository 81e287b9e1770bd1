"""Deferred-gradient mode: while the weights are constant, their gradients are computed once per rollout.

With few envs, each step's weight gradient is a low-rank product that is as large as the weights.
Writing and summing twenty of them takes longer than the rest of the layer.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from attnrl.networks.kernels import prepacked

_MIN_PREPACKED_WEIGHT_COUNT = 200_000


class DeferredGradientLayer(nn.Module):
    """In deferred-gradient mode, it may exclude its weights from the autograd graph and record each call instead."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.is_deferred = False
        self.kernels: list[prepacked.Kernel] = []  # created at the first call that needs them
        self.calls: list[tuple[Any, GradientEdge]] = []  # each call's saved activations, and its output

    def set_deferred(self, is_deferred: bool) -> None:
        self.is_deferred = is_deferred
        self.kernels.clear()

    def compute_weight_gradients(self, calls: list[tuple[Any, Tensor]]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield (parameter, term of its gradient), given each call's saved activations and output gradient."""
        raise NotImplementedError


class Linear(DeferredGradientLayer, nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if not self.is_deferred:
            return F.linear(x, weight, bias)
        if not torch.is_grad_enabled() and weight.numel() >= _MIN_PREPACKED_WEIGHT_COUNT and prepacked.is_supported(x):
            if not self.kernels:
                self.kernels.append(prepacked.create_linear_kernel(x, weight, bias))
            return self.kernels[0](x)
        is_small_batch = x.numel() <= weight.numel()
        if not (is_small_batch and x.requires_grad and torch.is_grad_enabled()):
            return F.linear(x, weight, bias)
        y = F.linear(x, weight.detach(), None if bias is None else bias.detach())
        self.calls.append((x, get_gradient_edge(y)))
        return y

    def compute_weight_gradients(self, calls: list[tuple[Tensor, Tensor]]) -> Iterator[tuple[Tensor, Tensor]]:
        x, dy = (concatenate_batches([call.flatten(0, -2) for call in column]) for column in zip(*calls, strict=True))
        yield self.weight, dy.T @ x
        if self.bias is not None:
            yield self.bias, dy.sum(0)


def has_hooks(module: nn.Module) -> bool:
    """Return whether a call of `module` would run a hook, which a fused kernel would bypass."""
    names = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
    return any(getattr(module, name) or getattr(nn.modules.module, f"_global{name}") for name in names)


def concatenate_batches(batches: list[Tensor]) -> Tensor:
    return batches[0] if len(batches) == 1 else torch.cat(batches)


class DeferredGradientContext:
    """Switches a network's deferred-gradient mode, and computes the gradients of all its parameters."""

    def __init__(self, network: nn.Module) -> None:
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._layers = [module for module in network.modules() if isinstance(module, DeferredGradientLayer)]

    def set_deferred(self, is_deferred: bool = True) -> None:
        """Call it again whenever the weights have changed."""
        for layer in self._layers:
            layer.set_deferred(is_deferred)

    @contextmanager
    def defer_gradients(self) -> Iterator[None]:
        self.set_deferred()
        try:
            yield
        finally:
            self.set_deferred(False)

    def compute_gradients(self, loss: Tensor) -> list[Tensor]:
        outputs = [edge for layer in self._layers for _, edge in layer.calls]
        inputs: list[Any] = [*self.parameters, *outputs]
        input_gradients = iter(torch.autograd.grad(loss, inputs, allow_unused=True))
        gradients: dict[Tensor, Tensor | None] = {parameter: next(input_gradients) for parameter in self.parameters}
        with torch.no_grad():
            for layer in self._layers:
                calls = [(saved, dy) for saved, _ in layer.calls if (dy := next(input_gradients)) is not None]
                layer.calls.clear()
                for parameter, term in layer.compute_weight_gradients(calls) if calls else ():
                    if parameter.requires_grad:
                        total = gradients[parameter]
                        gradients[parameter] = term if total is None else total + term
        return [torch.zeros_like(p) if gradient is None else gradient for p, gradient in gradients.items()]
