"""Conversion of a Gymnasium image to a frame [C, H, W] of bytes or floats."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from PIL import Image

from attnrl.config.schema import DEFAULT_FRAME_SIZE, EnvConfig
from attnrl.envs.image_layouts import is_byte_image, is_grid
from attnrl.errors import UserError


class ImageConverter:
    """Resizes an image to a square, unless it is a grid. `quantize` maps the space's bounds to bytes."""

    def __init__(self, space: spaces.Space, layout: str, quantize: bool, cfg: EnvConfig) -> None:
        assert space.shape
        self._space = space
        self._axes = [layout.index(axis) for axis in "NCHW" if axis in layout]
        *self._channel_sizes, height, width = (space.shape[axis] for axis in self._axes)
        self._is_grid = is_grid(space, cfg)
        self._is_bytes = is_byte_image(space) and not self._is_grid
        self._quantize = quantize and not self._is_grid
        if not self._is_grid:  # EnvPool's images are already sized for a convolutional network
            default_size = height if cfg.backend == "envpool" and height == width else DEFAULT_FRAME_SIZE
            height = width = cfg.frame_size or default_size
        self._frame_shape = math.prod(self._channel_sizes), height, width
        self.spec_fields = {
            "frame_shape": self._frame_shape,
            "frame_stack": cfg.frame_stack or (1 if self._is_grid or "N" in layout else 4),
            "has_float_pixels": not (self._is_bytes or self._quantize),
            "is_grid": self._is_grid,
        }

    def __call__(self, images: Sequence[Any]) -> np.ndarray:
        """Return new frames [B, C, H, W]. Images that are resized may differ in size from their space."""
        if not (isinstance(images, np.ndarray) or len({np.shape(image) for image in images}) == 1):
            return np.concatenate([self([image]) for image in images])
        batch = np.asarray(images)
        self._validate_shape(batch.shape[1:])
        batch = self._convert_values(batch).transpose(0, *(axis + 1 for axis in self._axes))
        batch = batch.reshape(len(batch), -1, *batch.shape[-2:])
        if batch.shape[1:] == self._frame_shape:
            return batch.copy()
        return np.array([_resize_image(image, self._frame_shape[1]) for image in batch])

    def _validate_shape(self, shape: tuple[int, ...]) -> None:
        is_resizable = (
            len(shape) == len(self._axes) and [shape[axis] for axis in self._axes[:-2]] == self._channel_sizes
        )
        if shape != self._space.shape and (self._is_grid or not is_resizable):
            raise UserError(f"env.id: an observation has shape {shape}, and its space is {self._space}.")

    def _convert_values(self, images: np.ndarray) -> np.ndarray:
        if self._is_bytes:
            return images if images.dtype == np.uint8 else _cast_to_bytes(images)
        if not self._quantize:
            return images.astype(np.float32)
        assert isinstance(self._space, spaces.Box)
        low, high = float(self._space.low.min()), float(self._space.high.max())
        return np.rint((np.clip(images, low, high) - low) * (255 / (high - low))).astype(np.uint8)


def _cast_to_bytes(image: np.ndarray) -> np.ndarray:
    low, high = image.min(), image.max()
    if not 0 <= low <= high < 256 or (high <= 1 and (image % 1).any()):
        raise UserError(
            f"env.id: the observation space is uint8, and an observation has values from {low:g} to {high:g}. "
            "Declare the space as float32."
        )
    return image.astype(np.uint8)


def _resize_image(image: np.ndarray, size: int) -> np.ndarray:
    height, width = image.shape[1:]
    box_area = math.ceil(height / size) * math.ceil(width / size)  # the input pixels per output pixel
    if image.dtype != np.uint8 or box_area == 1:
        return np.array([_resize_plane(plane, size) for plane in image])
    return np.array([_downscale_byte_plane(plane, size, box_area) for plane in image])


def _downscale_byte_plane(plane: np.ndarray, size: int, box_area: int) -> np.ndarray:
    if not 0 < np.ptp(plane) < box_area:
        return _resize_plane(plane, size)
    # At this contrast, as in a binary mask, rounding to the nearest byte would erase small objects.
    background = np.float32(np.rint(np.median(plane)))
    difference = _resize_plane(plane - background, size)
    return (background + np.sign(difference) * np.ceil(np.abs(difference))).astype(np.uint8)


def _resize_plane(plane: np.ndarray, size: int) -> np.ndarray:
    return np.asarray(Image.fromarray(plane).resize((size, size), Image.Resampling.BOX))
