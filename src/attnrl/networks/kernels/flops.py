"""A FLOP counter that covers the custom kernels, and dot products that are written as a product and a sum."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from attnrl.networks.kernels.deferred import DeferredGradientLayer

_ELEMENTWISE_FORMULAS = {
    torch.ops.aten.mul: lambda *_, out_shape, **__: math.prod(out_shape),
    torch.ops.aten.sum: lambda input_shape, *_, **__: math.prod(input_shape),
}


@contextmanager
def record_flops(network: nn.Module) -> Iterator[FlopCounterMode]:
    """In the block, fused kernels, which the counter has no formulas for, are replaced by their plain equivalents."""
    deferred_layers = [
        layer for layer in network.modules() if isinstance(layer, DeferredGradientLayer) and layer.is_deferred
    ]
    for layer in deferred_layers:
        layer.set_deferred(False)
    try:
        with (
            torch.enable_grad(),  # without it, `nn.MultiheadAttention` uses one fused operator
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),  # with it, so does `nn.LSTM`
            FlopCounterMode(display=False, custom_mapping=_ELEMENTWISE_FORMULAS) as counter,
        ):
            yield counter
    finally:
        for layer in deferred_layers:
            layer.set_deferred(True)
