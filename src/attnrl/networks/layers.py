"""Basic layers, weight initialization and precision casting."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from attnrl.networks.kernels.deferred import Linear
from attnrl.networks.normalizer import Normalizer

RELU_GAIN = 2**0.5

type NormClass = Callable[[int], nn.Module]  # takes the number of features


def mark_orthogonal[Layer: nn.Module](layer: Layer, gain: float = RELU_GAIN) -> Layer:
    """Mark `layer` for `initialize_weights`, so that only a new run computes the QR decompositions."""
    vars(layer)["orthogonal_gain"] = gain
    return layer


def initialize_weights(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d) and (gain := vars(layer).get("orthogonal_gain")):
            with torch.no_grad():
                layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), gain))
                if layer.bias is not None:
                    layer.bias.zero_()


def build_dense_layers(sizes: Sequence[int], norm_class: NormClass = nn.Identity) -> nn.Sequential:
    layers = nn.Sequential()
    for input_size, output_size in pairwise(sizes):
        layers.extend([mark_orthogonal(Linear(input_size, output_size)), norm_class(output_size), nn.ReLU()])
    return layers


class ChannelLayerNorm(nn.LayerNorm):
    """Normalizes each position of a feature map [N, C, H, W] over its channels."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def flatten_features(features: Tensor) -> Tensor:
    """Map [N, ...] to [N, D]. A feature map is flattened channels last, which is its memory order."""
    return features.movedim(1, -1).flatten(1)


class Float32(nn.Module):
    """Keeps a layer in fp32 in a bf16 network: eight bits are too few for a value or a logit."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x.float())


def set_precision(module: nn.Module, dtype: torch.dtype) -> None:
    """Cast the weights once, which is cheaper than autocast's cast at every call."""
    if isinstance(module, Float32 | _BatchNorm):
        return
    if isinstance(module, Normalizer) and not module.has_byte_inputs:
        # In bf16, a large mean would absorb a small signal.
        module.output_dtype = dtype
    else:
        for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
            if tensor.is_floating_point():
                tensor.data = tensor.data.to(dtype)
    for child in module.children():
        set_precision(child, dtype)


def has_batch_norm(network: nn.Module) -> bool:
    return any(isinstance(module, _BatchNorm) for module in network.modules())
