"""A spatial map overlaid on the environment's screen, with a labeled color scale."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFont

from attnrl.interpretability.coordinates import MapCoordinates
from attnrl.storage.files import open_atomically

TEXT_COLOR = "#1a1a1a"
SECONDARY_TEXT_COLOR = "#6b6b6b"

_MIN_SCALE_LIMIT = 4  # in multiples of the uniform weight, so that a nearly uniform map has low contrast
_SCREEN_BRIGHTNESS = 0.7  # under a map
_CROPPED_BRIGHTNESS = 0.25  # in the rows that are cropped from the observation
_CELL_BORDER_WIDTH = 0.12  # as a fraction of a grid's cell
_CELL_GAP_WIDTH = 0.04  # a black line separates the border from content of a similar color
_MAX_ASPECT_RATIO = 1.5  # a wider screen is drawn lower
# The luminance increases monotonically, so the colormap is readable with a color vision deficiency.
_COLOR_STOPS = [(0, 0, 0), (10, 70, 170), (0, 150, 170), (100, 190, 70), (240, 205, 0)]
_COLORMAP = np.stack([np.interp(np.linspace(0, 4, 256), range(5), stops) for stops in np.transpose(_COLOR_STOPS)], 1)


def _compute_edge_opacity(coordinates: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return a Gaussian falloff beyond the outermost `centers`, whose weights would otherwise fill a wide margin."""
    distance = coordinates - coordinates.clip(centers[0], centers[-1])
    return np.exp(-0.5 * (distance / np.diff(centers).max(initial=8)) ** 2)


def _compute_image_blend(coordinates: MapCoordinates, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the screen's brightness and the heatmap's opacity, [height, width] each."""
    y, x = coordinates.get_pixel_coordinates(height, width, coordinates.spec.visible_rows)
    is_visible = (y >= 0) & (y <= coordinates.spec.input_shape[1])
    row_brightness = np.where(is_visible, _SCREEN_BRIGHTNESS, _CROPPED_BRIGHTNESS)
    row_opacity = is_visible * _compute_edge_opacity(y, coordinates.row_centers)
    column_opacity = _compute_edge_opacity(x, coordinates.column_centers)
    return np.outer(row_brightness, np.ones_like(x)), np.outer(row_opacity, column_opacity)


def _compute_grid_blend(coordinates: MapCoordinates, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Like `_compute_image_blend`. Only a cell's border shows the heatmap, because its own color is its content."""
    _, row_count, column_count = coordinates.spec.input_shape
    # The distance from the center of the cell, in cells.
    y = np.abs((np.arange(height) + 0.5) * row_count / height % 1 - 0.5)
    x = np.abs((np.arange(width) + 0.5) * column_count / width % 1 - 0.5)
    edge_distance = 0.5 - np.maximum.outer(y, x)
    is_content = edge_distance > _CELL_BORDER_WIDTH + _CELL_GAP_WIDTH
    return is_content.astype(float), (edge_distance < _CELL_BORDER_WIDTH).astype(float)


@dataclass(frozen=True)
class ColorScale:
    """The limits for all steps of one map. They include zero and twice the mean, which keeps noise at low contrast."""

    low: float
    high: float
    uniform_weight: float | None  # None unless the weights are a probability distribution
    is_clipped: bool  # whether a weight exceeds `high`

    @classmethod
    def from_maps(cls, maps: np.ndarray) -> Self:
        """`maps` has the shape [T, ...]."""
        weights = maps.reshape(len(maps), -1)
        low = min(float(weights.min()), 0)
        high = max(float(np.quantile(weights.max(1), 0.9, method="higher")), 0)  # a quantile is robust to outliers
        is_distribution = low == 0 and np.allclose(weights.sum(1), 1, atol=1e-3)
        uniform_weight = 1 / weights.shape[1] if is_distribution else None
        min_high = min(_MIN_SCALE_LIMIT * uniform_weight, 1) if uniform_weight else 2 * float(weights.mean())
        high = max(high, min_high)
        return cls(low, high if high > low else 1, uniform_weight, bool(weights.max() > high))

    def normalize_weights(self, weights: np.ndarray) -> np.ndarray:
        """Map `weights` to [0, 1]."""
        return ((weights - self.low) / (self.high - self.low)).clip(0, 1)

    @property
    def labels(self) -> tuple[str, str]:
        high_label = f"{self.high / (self.uniform_weight or 1):.3g}"
        if self.is_clipped:
            high_label += "+"
        if self.uniform_weight:
            high_label += " times uniform"
        return f"{self.low:.3g}", high_label


class Overlay:
    """Renders `maps` [T, h, w] on screens of `size` (width, height)."""

    def __init__(self, maps: np.ndarray, coordinates: MapCoordinates, size: tuple[int, int]) -> None:
        self.size = size
        self._maps = maps
        self._scale = ColorScale.from_maps(maps)
        width, height = size
        visible_rows = coordinates.spec.visible_rows
        self._row_matrix, self._column_matrix = coordinates.compute_upsampling_matrices(height, width, visible_rows)
        compute_blend = _compute_grid_blend if coordinates.spec.is_grid else _compute_image_blend
        self._screen_brightness, self._heatmap_opacity = map(_to_gray_image, compute_blend(coordinates, height, width))

    def render_step(self, screen: Image.Image, step: int) -> Image.Image:
        """Blend the map of `step` with `screen` in screen mode, which keeps small bright objects visible."""
        # `@` would start BLAS threads for the second product.
        weights = np.einsum("yj,jx->yx", self._row_matrix @ self._maps[step], self._column_matrix)
        heatmap = _apply_colormap(self._scale.normalize_weights(weights))
        return ImageChops.screen(
            ImageChops.multiply(screen, self._screen_brightness), ImageChops.multiply(heatmap, self._heatmap_opacity)
        )

    def render_colorbar(self, width: int, font_size: int) -> Image.Image:
        """Return the labeled colorbar, with a tick at the uniform weight."""
        image = Image.new("RGB", (width, 2 * font_size + 4), "white")
        bar_height = round(0.7 * font_size)
        image.paste(_apply_colormap(np.tile(np.linspace(0, 1, width), (bar_height, 1))))
        draw = ImageDraw.Draw(image)
        if self._scale.uniform_weight:
            x = (width - 1) * self._scale.uniform_weight / self._scale.high
            draw.line([x, 0, x, bar_height], "white", 2)
        for x, label, anchor in zip((0, width), self._scale.labels, ("la", "ra"), strict=True):
            draw.text((x, bar_height + 2), label, SECONDARY_TEXT_COLOR, load_font(font_size), anchor)
        return image


def _apply_colormap(values: np.ndarray) -> Image.Image:
    """`values` [H, W] are in [0, 1]."""
    image = Image.fromarray((values * 255).astype(np.uint8))
    image.putpalette(_COLORMAP.astype(np.uint8).tobytes())
    return image.convert("RGB")


def _to_gray_image(values: np.ndarray) -> Image.Image:
    """`values` [H, W] are in [0, 1]."""
    return Image.fromarray((values * 255).round().astype(np.uint8)).convert("RGB")


def resize_screen(screen: np.ndarray, height: int) -> Image.Image:
    """Resize `screen` [H, W, 3] to `height`, or less if it is very wide, preserving its aspect ratio."""
    scale = min(height / screen.shape[0], _MAX_ASPECT_RATIO * height / screen.shape[1])
    size = round(scale * screen.shape[1]), round(scale * screen.shape[0])
    return Image.fromarray(screen).resize(size, Image.Resampling.BOX)


@cache
def load_font(size: int) -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    return ImageFont.load_default(size)


def save_png(image: Image.Image, path: Path) -> None:
    with open_atomically(path) as file:
        image.save(file, "PNG", compress_level=3)
