"""The geometry of a spatial map: which pixels each of its positions stands for."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from attnrl.envs import EnvSpec
from attnrl.networks import Network

type RowInterval = tuple[float, float]  # the observation's top and bottom, as fractions of an image's height


@dataclass(frozen=True)
class MapCoordinates:
    """The centers of a map's rows and columns, in pixels from the top left corner of the observation."""

    spec: EnvSpec
    row_centers: np.ndarray  # [h]
    column_centers: np.ndarray  # [w]

    @classmethod
    def from_network(cls, network: Network, map_shape: tuple[int, ...]) -> Self:
        """Return the centers of the receptive fields of a feature map of `map_shape` (h, w)."""
        spec = network.normalizer.spec
        return cls(spec, *map(network.encoder.cell_centres, map_shape, spec.input_shape[1:], strict=True))

    def get_pixel_coordinates(
        self, height: int, width: int, visible_rows: RowInterval
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the observation coordinates of an image's rows [height] and columns [width].

        In a grid they are the centers of the cells, so a map is constant within each cell.
        """
        top, bottom = visible_rows
        _, frame_height, frame_width = self.spec.input_shape
        y = ((np.arange(height) + 0.5) / height - top) / (bottom - top) * frame_height
        x = (np.arange(width) + 0.5) / width * frame_width
        return (np.floor(y) + 0.5, np.floor(x) + 0.5) if self.spec.is_grid else (y, x)

    def compute_upsampling_matrices(
        self, height: int, width: int, visible_rows: RowInterval = (0, 1)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `row_matrix` [height, h] and `column_matrix` [w, width], for `row_matrix @ map @ column_matrix`."""
        y, x = self.get_pixel_coordinates(height, width, visible_rows)
        return _compute_interpolation(y, self.row_centers), _compute_interpolation(x, self.column_centers).T

    def compute_coverage(self, region: np.ndarray, visible_rows: RowInterval = (0, 1)) -> np.ndarray:
        """Return the fraction [h, w] of each position's footprint that is in `region`, a mask of any resolution.

        A footprint is the position's interpolation weights over the observation's pixels, normalized to a sum of 1.
        """
        _, height, width = self.spec.input_shape
        row_matrix, column_matrix = self.compute_upsampling_matrices(height, width)
        row_weights = _normalize_rows(row_matrix.T) @ _compute_overlaps(height, region.shape[0], visible_rows)
        column_weights = _normalize_rows(column_matrix) @ _compute_overlaps(width, region.shape[1], (0, 1))
        return row_weights @ region @ column_weights.T


def _compute_interpolation(coordinates: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the weights [len(coordinates), len(centers)] of cosine interpolation, which never overshoots."""
    indices = np.arange(len(centers))
    distance = np.abs(np.interp(coordinates, centers, indices)[:, None] - indices).clip(max=1)
    return (0.5 + 0.5 * np.cos(np.pi * distance)).astype(np.float32)


def _compute_overlaps(pixel_count: int, source_count: int, interval: RowInterval) -> np.ndarray:
    """Return the fraction [pixel_count, source_count] of each pixel in each source pixel. They span `interval`."""
    edges = np.linspace(*interval, pixel_count + 1) * source_count
    return _normalize_rows(np.diff((edges[:, None] - np.arange(source_count)).clip(0, 1), axis=0))


def _normalize_rows(matrix: np.ndarray) -> np.ndarray:
    """A row of zeros, such as that of a position within the padding, is unchanged."""
    return matrix / matrix.sum(1, keepdims=True).clip(min=1e-12)
