"""The encoder's convolutions, which dominate a network's compute time."""

from collections.abc import Iterator, Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from attnrl.networks.kernels import prepacked
from attnrl.networks.kernels.deferred import DeferredGradientLayer, concatenate_batches, has_hooks

_MAX_CHUNK_BYTES = 8 << 20  # of activations in a backward pass; more would not fit in the CPU cache
_INTEGER_DTYPES = {torch.bfloat16: torch.int16, torch.float32: torch.int32, torch.float64: torch.int64}
_FOUR_ELEMENT_DTYPES = {torch.bfloat16: torch.int64, torch.float32: torch.complex128}


class FusableConv2d(nn.Conv2d):
    def to_layout(self, x: Tensor) -> Tensor:
        """Return the input or the weights `x` in the layout that the convolution uses."""
        return x.contiguous(memory_format=torch.channels_last)

    def get_stride_and_padding(self) -> tuple[Sequence[int], Sequence[int]]:
        """Return the stride and the padding in the layout of `to_layout`."""
        return self.stride, self.padding  # type: ignore[return-value]

    def apply_convolution(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.to_layout(self.weight), self.bias, *self.get_stride_and_padding())

    def create_relu_kernel(self, example_input: Tensor) -> prepacked.Kernel:
        """Return convolution and ReLU on `to_layout` inputs.

        Without oneDNN the kernel reads the weights at every call, which a CUDA graph requires.
        """
        if prepacked.is_supported(example_input):
            return prepacked.create_conv_relu_kernel(
                example_input, self.to_layout(self.weight), self.bias, *self.get_stride_and_padding()
            )
        return lambda x: self.apply_convolution(x).relu_()

    def compute_gradients(self, x: Tensor, dy: Tensor, needs_input_gradient: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return the gradients of `x` (if `needs_input_gradient`), of the weights and of the bias."""
        stride, padding = self.get_stride_and_padding()
        _, channels, _, width = x.shape
        with torch.enable_grad():
            weight = self.weight.detach().requires_grad_()
            kernel = self.to_layout(weight)
            # Viewing two adjacent pixels as one with twice the channels needs no copy, and is faster in oneDNN.
            splits_into_pairs = width % 2 == 0 and kernel.shape[3] % 2 == 0
            if splits_into_pairs and (stride[1], padding[1]) == (2, 0):
                x, kernel = _view_with_channels(x, 2 * channels), _view_with_channels(kernel, 2 * channels)
                stride = stride[0], 1
        dx, d_kernel, d_bias = torch.ops.aten.convolution_backward(
            dy, x, kernel, dy.shape[1:2], stride, padding, (1, 1), False, (0, 0), 1, (needs_input_gradient, True, True)
        )
        return (
            _view_with_channels(dx, channels) if needs_input_gradient else dx,
            torch.autograd.grad(kernel, weight, d_kernel)[0],
            d_bias,
        )


class PackedConv2d(FusableConv2d):
    """A stride-4 convolution, computed on 4×4 blocks of pixels packed into channels.

    The result is the same, but oneDNN runs much nearer its peak on 64 input channels than on 4.
    """

    def to_layout(self, x: Tensor) -> Tensor:
        """Map [N, C, H, W] to [N, 16 C, H / 4, W / 4], channels last."""
        _, channels, height, width = x.shape
        if x.requires_grad or torch.compiler.is_compiling():
            packed = _to_blocks(x.unflatten(3, (-1, 4)))
        else:  # copying four pixels as one element is several times faster
            pixel_groups = x.flatten(1).view(_FOUR_ELEMENT_DTYPES[x.dtype])
            indices = _get_block_indices(channels, height, width, x.device).expand_as(pixel_groups)
            packed = pixel_groups.gather(1, indices).view(x.dtype)
        return packed.reshape(-1, height // 4, width // 4, 16 * channels).permute(0, 3, 1, 2)

    def get_stride_and_padding(self) -> tuple[Sequence[int], Sequence[int]]:
        return (1, 1), (0, 0)

    def forward(self, x: Tensor) -> Tensor:
        return self.apply_convolution(self.to_layout(x))


class ConvStack(DeferredGradientLayer, nn.Sequential):
    """Pairs of convolution and ReLU. In deferred-gradient mode it builds no graph, and batches the backward pass."""

    def set_deferred(self, is_deferred: bool) -> None:
        layer_types = [FusableConv2d if type(layer) is PackedConv2d else type(layer) for layer in self]
        has_plain_layers = layer_types == [FusableConv2d, nn.ReLU] * (len(self) // 2)  # a user may have changed them
        super().set_deferred(is_deferred and has_plain_layers and not any(map(has_hooks, self)))

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_deferred or x.requires_grad:
            return super().forward(x)
        with torch.no_grad():
            activations = self._compute_activations(x)
        if not torch.is_grad_enabled() or not any(parameter.requires_grad for parameter in self.parameters()):
            return activations[-1]
        features = activations[-1].detach().requires_grad_()
        self.calls.append((activations, get_gradient_edge(features)))
        return features

    def compute_weight_gradients(self, calls: list[tuple[list[Tensor], Tensor]]) -> Iterator[tuple[Tensor, Tensor]]:
        calls_per_chunk = max(_MAX_CHUNK_BYTES // sum(activation.nbytes for activation in calls[0][0]), 1)
        while calls:  # the latest first, as they are still in the cache
            activations, gradients = zip(*calls[-calls_per_chunk:], strict=True)
            calls = calls[:-calls_per_chunk]
            *inputs, y = (concatenate_batches(list(steps)) for steps in zip(*activations, strict=True))
            dy = concatenate_batches(list(gradients))
            for layer, x in zip(reversed(self._get_convolutions()), reversed(inputs), strict=True):
                dy, d_weight, d_bias = layer.compute_gradients(
                    x, _backpropagate_relu(dy, y), needs_input_gradient=x is not inputs[0]
                )
                y = x
                yield from zip(layer.parameters(), (d_weight, d_bias), strict=True)

    def _get_convolutions(self) -> list[FusableConv2d]:
        return [layer for layer in self if isinstance(layer, FusableConv2d)]

    def _compute_activations(self, x: Tensor) -> list[Tensor]:
        layers = self._get_convolutions()
        activations = [layers[0].to_layout(x)]
        if not self.kernels:
            for layer in layers:  # each kernel is optimized for the output shape of the previous one
                self.kernels.append(layer.create_relu_kernel(activations[-1]))
                activations.append(self.kernels[-1](activations[-1]))
        else:
            for kernel in self.kernels:
                activations.append(kernel(activations[-1]))
        return activations


def _backpropagate_relu(dy: Tensor, y: Tensor) -> Tensor:
    """Return the gradient before the ReLU with output `y`. Integer views avoid converting bf16 to fp32."""
    integer_dtype = _INTEGER_DTYPES[y.dtype]
    dy = dy.contiguous(memory_format=torch.channels_last)
    return torch.ops.aten.threshold_backward(dy.view(integer_dtype), y.view(integer_dtype), 0).view(y.dtype)


def _view_with_channels(x: Tensor, channels: int) -> Tensor:
    """View `x` [N, C, H, W] as [N, channels, H, W C / channels]."""
    return x.permute(0, 2, 3, 1).flatten(2).unflatten(2, (-1, channels)).permute(0, 3, 1, 2)


def _to_blocks(pixel_groups: Tensor) -> Tensor:
    """Map [N, C, H, W / 4, K] to [N, H / 4, W / 4, C, 4, K]."""
    return pixel_groups.unflatten(2, (-1, 4)).permute(0, 2, 4, 1, 3, 5)


@cache
def _get_block_indices(channels: int, height: int, width: int, device: torch.device) -> Tensor:
    indices = torch.arange(channels * height * width // 4, device=device)
    return _to_blocks(indices.view(1, channels, height, -1, 1)).flatten()
