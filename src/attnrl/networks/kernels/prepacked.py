"""Kernels whose weights are reordered for oneDNN once. PyTorch's layers reorder them at every call."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

type Kernel = Callable[[Tensor], Tensor]


def is_supported(x: Tensor) -> bool:
    """A graph would keep the packed weights of its capture."""
    return x.is_cpu and not is_in_torch_dispatch_mode() and _probe_operators(x.dtype)


@cache
@torch.no_grad()
def _probe_operators(dtype: torch.dtype) -> bool:
    """Return whether both private operators exist for `dtype`, and compute what PyTorch's own layers do."""
    x = torch.arange(-8, 8).reshape(2, 2, 2, 2).to(dtype, memory_format=torch.channels_last)
    bias = x[0, 0, 0].contiguous()
    matrix = x.flatten(1)
    try:
        actual = (
            create_linear_kernel(matrix, matrix, bias)(matrix),
            create_conv_relu_kernel(x, x, bias, (1, 1), (0, 0))(x),
        )
    except AttributeError, RuntimeError, TypeError:
        return False
    return all(map(torch.equal, actual, (F.linear(matrix, matrix, bias), F.conv2d(x, x, bias).relu()), strict=True))


def create_linear_kernel(example_input: Tensor, weight: Tensor, bias: Tensor | None) -> Kernel:
    """Return a kernel that is optimized for inputs with the shape of `example_input`."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, example_input[..., 0].numel())
    return lambda x: torch.ops.mkldnn._linear_pointwise.default(x, packed, bias, "none", [], "")


def create_conv_relu_kernel(
    example_input: Tensor, weight: Tensor, bias: Tensor | None, stride: Sequence[int], padding: Sequence[int]
) -> Kernel:
    geometry = padding, stride, (1, 1), 1
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, example_input.shape)
    return lambda x: torch.ops.mkldnn._convolution_pointwise.default(x, packed, bias, *geometry, "relu", [], "")
