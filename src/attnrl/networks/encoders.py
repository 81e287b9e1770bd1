"""Encoders, which map a normalized observation to features."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from attnrl.errors import UserError
from attnrl.networks.auxiliary_losses import NetworkComponent
from attnrl.networks.kernels.convolutions import ConvStack, FusableConv2d, PackedConv2d
from attnrl.networks.layers import ChannelLayerNorm, mark_orthogonal


class Encoder(NetworkComponent):
    """Maps [N, *shape] to a feature map [N, C, H, W] or a vector [N, D]. Subclass it for a custom one."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()

    def cell_centres(self, position_count: int, pixel_count: int) -> np.ndarray:
        """Return the receptive field center of each row (or column) of the feature map, in pixels from the edge."""
        return (np.arange(position_count) + 0.5) * pixel_count / position_count


class VectorEncoder(Encoder):
    """The identity on vectors."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        if len(shape) != 1:
            raise UserError("model: this model takes vectors, and the environment returns images. Use model=auto.")

    def forward(self, x: Tensor) -> Tensor:
        return x


class ConvEncoder(Encoder):
    """Convolutions with ReLUs, each given as (filters, kernel, stride, padding)."""

    def __init__(self, shape: tuple[int, ...], convolutions: Sequence[Sequence[int]], layer_norm: bool = False) -> None:
        super().__init__(shape)
        if len(shape) != 3:
            raise UserError("model: this model takes images, and the environment returns vectors. Use model=auto.")
        if not convolutions or any(len(layer) != 4 or min(*layer[:3], layer[3] + 1) < 1 for layer in convolutions):
            raise UserError("model.convolutions must be a list of [filters, kernel, stride, padding].")
        channels, size = shape[0], min(shape[1:])
        self.convolutions = convolutions
        self.layers = ConvStack()
        for filters, kernel, stride, padding in convolutions:
            is_packable = (
                not self.layers and stride == 4 and padding == kernel % 4 == size % 4 == 0 and shape[1] == shape[2]
            )
            layer = (PackedConv2d if is_packable else FusableConv2d)(channels, filters, kernel, stride, padding)
            self.layers.append(mark_orthogonal(layer))
            if layer_norm:
                self.layers.append(ChannelLayerNorm(filters))
            self.layers.append(nn.ReLU(inplace=not layer_norm))
            channels = filters
            size = (size + 2 * padding - kernel) // stride + 1
            if size < 1:
                raise UserError(
                    f"A frame of {shape[1]}×{shape[2]} is too small for this model. Increase env.frame_size, or use "
                    "model=grid."
                )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)

    def cell_centres(self, position_count: int, pixel_count: int) -> np.ndarray:
        centers = np.arange(position_count, dtype=float)
        for _, kernel, stride, padding in reversed(self.convolutions):
            centers = centers * stride + (kernel - 1) / 2 - padding
        return centers + 0.5
