"""Normalization of observations, before the encoder."""

import numpy as np
import torch
from torch import Tensor, nn

from attnrl.envs import EnvSpec

_MIN_BYTE_STD = 8  # of 255; a screen may vary much less under a random policy than under a trained one
_MIN_FLOAT_STD = 1e-12  # below it, a value is treated as constant up to float64 rounding errors


class Normalizer(nn.Module):
    """A fixed shift and scale, measured under a random policy and saved with the weights.

    Subtracting each pixel's mean keeps a static background from dominating a small moving object.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, spec: EnvSpec, center: bool) -> None:
        super().__init__()
        self.spec = spec
        self.center = center
        self.register_buffer("mean", torch.zeros(spec.input_shape))
        # Bytes have one scale. Floats have one for each element of a vector, or for each channel of an image.
        self.has_byte_inputs = spec.dtype == np.uint8
        scale_shape = (spec.input_shape[0], 1, 1) if spec.is_image else spec.input_shape
        self.register_buffer("scale", torch.tensor(1 / 255) if self.has_byte_inputs else torch.ones(scale_shape))
        self.output_dtype: torch.dtype | None = None  # if it differs from that of the buffers
        vector_spec = EnvSpec((spec.vector_size,), spec.frame_stack, spec.action_names)
        self.vector = Normalizer(vector_spec, center) if spec.vector_size else None  # for the entries beside an image

    def calibrate_statistics(self, frames: np.ndarray) -> None:
        def repeat_per_frame(statistic: np.ndarray) -> Tensor:
            return torch.from_numpy(np.concatenate([statistic] * self.spec.frame_stack))

        frames, vectors, _ = self.spec.unpack_frames(frames)
        if self.vector:
            self.vector.calibrate_statistics(vectors)
        if self.has_byte_inputs:
            self.mean.copy_(repeat_per_frame(frames.mean(0).round()))  # integers up to 256 are exact in bf16
            std = np.sqrt(frames[::10].var(0).mean())
            self.scale.fill_(1 / max(std, _MIN_BYTE_STD))
        else:
            variance = frames.var(0, dtype=np.float64)
            std = np.sqrt(variance.mean((1, 2), keepdims=True) if self.spec.is_image else variance)
            self.mean.copy_(repeat_per_frame(frames.mean(0, dtype=np.float64)))
            self.scale.copy_(repeat_per_frame(1 / np.where(std > _MIN_FLOAT_STD, std, 1)))

    def forward(self, observations: Tensor) -> Tensor:
        """Normalize the main part [N, *input_shape] of the observations."""
        dtype = self.mean.dtype
        # The means of bytes are integers, and int16 subtraction is several times faster than bf16.
        difference_dtype = torch.int16 if (observations.dtype, dtype) == (torch.uint8, torch.bfloat16) else dtype
        x = observations.to(difference_dtype, copy=True).sub_(self.mean.to(difference_dtype)).to(dtype).mul_(self.scale)
        if self.has_byte_inputs:
            return x
        # A trained policy far exceeds the calibrated range. asinh compresses large values, and is invertible.
        return (x.asinh() if self.center else x).to(self.output_dtype or dtype)
