"""Wrappers that transform the newest frames of all envs at once, and so keep a batched back end batched."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from attnrl.envs.spec import EnvSpec

_LUMA_WEIGHTS = 0.299, 0.587, 0.114  # ALE's conversion from RGB to gray


class FrameWrapper(ABC):
    """Its constructor gets the spec, the number of envs, and the arguments in its entry of `env.wrappers`."""

    rngs: Sequence[np.random.Generator]  # one per env, set before the first `start_episode`

    def __init__(self, spec: EnvSpec, env_count: int) -> None:
        self.spec = spec
        self.env_count = env_count

    @abstractmethod
    def start_episode(self, env_index: int) -> None:
        """Set one env's state to that of an episode's first frame."""

    @abstractmethod
    def advance_state(self) -> None:
        """Advance the state of all envs by one step."""

    @abstractmethod
    def transform_frames(self, frames: np.ndarray) -> None:
        """Modify `frames` [B, *spec.frame_shape] in place. It runs twice at a truncation, and must keep the state."""

    @abstractmethod
    def transform_screens(self, screens: np.ndarray) -> None:
        """Show the same modification in `screens`, uint8 [B, H, W, 3], in place."""


class Flicker(FrameWrapper):
    """Replaces each frame with zeros with the given `probability` (Hausknecht and Stone 2015)."""

    def __init__(self, spec: EnvSpec, env_count: int, probability: float = 0.5) -> None:
        super().__init__(spec, env_count)
        _validate_number("probability", probability, 0, 1)
        self._probability = probability
        self._is_hidden = np.zeros(env_count, bool)

    def start_episode(self, env_index: int) -> None:
        self._is_hidden[env_index] = self.rngs[env_index].random() < self._probability

    def advance_state(self) -> None:
        self._is_hidden = np.array([rng.random() < self._probability for rng in self.rngs])

    def transform_frames(self, frames: np.ndarray) -> None:
        frames[self._is_hidden] = 0

    def transform_screens(self, screens: np.ndarray) -> None:
        screens[self._is_hidden] = 0


class Distractors(FrameWrapper):
    """Draws `count` opaque squares that move in straight lines and are reflected at the frame's borders.

    Each episode draws their colors, positions and directions. `size`, and `speed` per step, are fractions of the
    frame's side.
    """

    def __init__(self, spec: EnvSpec, env_count: int, count: int = 4, size: float = 0.06, speed: float = 0.03) -> None:
        super().__init__(spec, env_count)
        if spec.dtype != np.uint8:
            raise ValueError(f"it needs uint8 images, and the observations are {spec.describe_observation()}")
        _validate_number("count", count, 0, 1_000, int)
        _validate_number("size", size, 0, 1)
        _validate_number("speed", speed, 0, 1)
        self._frame_side = spec.frame_shape[-1]
        self._side = max(round(size * self._frame_side), 1)
        self._max_offset = max(self._frame_side - self._side, 0)
        self._pixel_speed = speed * self._frame_side
        self._positions = np.zeros((2, env_count, count))  # rows and columns, before the reflection
        self._velocities = np.zeros((2, env_count, count))
        self._colors = np.zeros((env_count, count, 3), np.uint8)
        self._grays = np.zeros((env_count, count, 1), np.uint8)

    def start_episode(self, env_index: int) -> None:
        rng = self.rngs[env_index]
        count = self._colors.shape[1]
        angles = rng.uniform(0, 2 * np.pi, count)
        self._positions[:, env_index] = rng.uniform(0, self._max_offset, (2, count))
        self._velocities[:, env_index] = self._pixel_speed * np.array([np.sin(angles), np.cos(angles)])
        self._colors[env_index] = rng.integers(256, size=(count, 3))
        self._grays[env_index, :, 0] = np.rint(self._colors[env_index] @ _LUMA_WEIGHTS)

    def advance_state(self) -> None:
        self._positions += self._velocities

    def transform_frames(self, frames: np.ndarray) -> None:
        tops, lefts = self._get_corners()
        colors = self._colors if frames.shape[1] == 3 else self._grays
        _draw_rectangles(frames.transpose(0, 2, 3, 1), tops, lefts, self._side, self._side, colors)

    def transform_screens(self, screens: np.ndarray) -> None:
        tops, lefts = self._get_corners()
        first_row, last_row = np.multiply(self.spec.visible_rows, screens.shape[1])
        row_scale = (last_row - first_row) / self._frame_side
        column_scale = screens.shape[2] / self._frame_side
        _draw_rectangles(
            screens,
            (first_row + tops * row_scale).astype(int),
            (lefts * column_scale).astype(int),
            round(self._side * row_scale),
            round(self._side * column_scale),
            self._colors,
        )

    def _get_corners(self) -> np.ndarray:
        """Return the top rows and the left columns, [2, B, count]."""
        period = max(2 * self._max_offset, 1)
        offsets = self._positions % period
        return np.rint(np.minimum(offsets, period - offsets)).astype(int)


def _draw_rectangles(
    images: np.ndarray, tops: np.ndarray, lefts: np.ndarray, height: int, width: int, colors: np.ndarray
) -> None:
    """Fill K rectangles in each of `images` [B, H, W, C]. `tops` and `lefts` are [B, K], `colors` [B, K, C or 1]."""
    env_indices = np.arange(len(images))[:, None, None, None]
    rows = tops[..., None, None] + np.arange(height)[:, None]
    columns = lefts[..., None, None] + np.arange(width)
    images[env_indices, rows, columns] = colors[:, :, None, None]


def _validate_number(name: str, value: Any, minimum: int, maximum: int, number_type: type = float) -> None:
    if type(value) not in (int, number_type) or not minimum <= value <= maximum:
        expected = "an integer" if number_type is int else "a number"
        raise ValueError(f"{name}={value} must be {expected} from {minimum} to {maximum}")
