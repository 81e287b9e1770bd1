"""Screens for the envs that are rendered from their frames, so that a screen is aligned with the observation."""

from importlib.util import find_spec

import numpy as np
from PIL import Image

from attnrl.envs.spec import EnvSpec

_GRID_SCREEN_SIDE = 256  # at most, in pixels
_BORDER_COLOR = 60
_MAX_SYMBOL_VALUE = 31  # three channels with a larger value are RGB
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples are far apart modulo 1


def render_frames(spec: EnvSpec, packed_frames: np.ndarray, is_minigrid: bool = False) -> np.ndarray:
    """Return uint8 [B, H, W, 3]. `is_minigrid` says that the images are MiniGrid's egocentric views."""
    frames = spec.unpack_frames(packed_frames).main.transpose(0, 2, 3, 1)
    if not spec.is_grid:
        return _get_intensities(frames)
    cell_side = _GRID_SCREEN_SIDE // max(frames.shape[1:3])
    if is_minigrid and find_spec("minigrid"):  # EnvPool does not need the package
        return np.array([_render_minigrid_view(frame, cell_side) for frame in frames])
    screens = np.array([_get_cell_colors(frame) for frame in frames]).repeat(cell_side, 1).repeat(cell_side, 2)
    screens[:, ::cell_side] = screens[:, :, ::cell_side] = _BORDER_COLOR
    return screens


def _get_intensities(frames: np.ndarray) -> np.ndarray:
    if frames.dtype != np.uint8:  # each channel of each frame spans the full range
        frames = frames - frames.min((1, 2), keepdims=True)
        frames = (frames / np.maximum(frames.max((1, 2), keepdims=True), 1e-30) * 255).astype(np.uint8)
    return frames if frames.shape[-1] == 3 else frames.max(-1, keepdims=True).repeat(3, -1)


def _get_cell_colors(frame: np.ndarray) -> np.ndarray:
    """Return [H, W, 3]. For integers, a cell's color is a function of its values only, and black if all are 0."""
    channel_count = frame.shape[-1]
    if (frame % 1).any():
        return _get_intensities(frame[None])[0]
    if channel_count == 3 and frame.min() >= 0 and _MAX_SYMBOL_VALUE < frame.max() <= 255:
        return frame.astype(np.uint8)
    channel_numbers = np.arange(1, channel_count + 1)
    hue = frame @ (channel_numbers * _GOLDEN_RATIO) % 1
    saturation = 1 - 0.5 * (frame @ (channel_numbers**2 * 2**0.5) % 1)
    brightness = np.where(frame.any(-1), 1 - 0.5 * (frame @ (channel_numbers**3 * 3**0.5) % 1), 0)
    hsv = (np.dstack([hue, saturation, brightness]) * 255).astype(np.uint8)
    return np.asarray(Image.frombytes("HSV", hsv.shape[1::-1], hsv.tobytes()).convert("RGB"))


def _render_minigrid_view(frame: np.ndarray, cell_side: int) -> np.ndarray:
    """MiniGrid indexes its view by column and then row, so its image is transposed: the agent faces left."""
    from minigrid.core.grid import Grid

    grid, is_visible = Grid.decode(frame.astype(int))
    image = grid.render(cell_side, (grid.width // 2, grid.height - 1), agent_dir=3, highlight_mask=is_visible)
    return image.transpose(1, 0, 2)
