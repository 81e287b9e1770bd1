"""Which entry of an observation space is the image, and what its axes are."""

import math

import numpy as np
from gymnasium import spaces

from attnrl.config.schema import EnvConfig
from attnrl.envs.entries import Entries, ObservationPath, format_key
from attnrl.errors import UserError

_MAX_COLOR_CHANNELS = 4
_MIN_FLOAT_IMAGE_SIDE = 16  # a smaller matrix of floats is a table or a stack of vectors
_MAX_GRID_SIDE = 25  # MiniGrid's largest


def is_byte_image(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.flat[0] == 255


def is_grid(image_space: spaces.Space, cfg: EnvConfig) -> bool:
    """Return whether the image is a small symbolic grid. An explicit `env.frame_size` resizes any image."""
    shape = image_space.shape or ()
    # A square grid may have many channels, on either side of its two axes.
    is_square = len(shape) > 2 and shape[-2] in (shape[-3], shape[-1])
    return cfg.frame_size is None and (shape[-2] if is_square else max(shape[-3:])) <= _MAX_GRID_SIDE


def find_image(space: spaces.Space, entries: Entries, cfg: EnvConfig) -> tuple[ObservationPath | None, str, str | None]:
    """Return the image's path, or None without one, its layout, and the resolved value of `env.image_layout`.

    With `auto`, that value is None if the basic layout is correct and lossless.
    """
    if cfg.image_layout != "auto":
        layout = cfg.image_layout or get_basic_layout(space)
        candidates = [path for path, leaf in entries.items() if len(leaf.shape or ()) == len(layout)]
        if layout != "vector" and not candidates:
            raise UserError(f"env.image_layout={layout} does not match the observation space {space}.")
        return None if layout == "vector" else _get_largest_entry(candidates, entries), layout, cfg.image_layout
    if not (candidates := [path for path, leaf in entries.items() if _is_image(leaf)]):
        return None, "vector", None
    if len(large_paths := [path for path in candidates if not is_grid(entries[path], cfg)]) > 1:
        raise UserError(
            f"env.id: the observation has several images ({', '.join(map(format_key, large_paths))}), and the encoder "
            "takes one. Select it and the other entries with env.observation_keys."
        )
    image_path = _get_largest_entry(large_paths or candidates, entries)
    shape = entries[image_path].shape or ()
    layout = "HW" if len(shape) == 2 else _infer_channel_axis(shape, not large_paths)
    is_basic = large_paths and is_byte_image(space) and layout == get_basic_layout(space)
    return image_path, layout, None if is_basic else layout


def _get_largest_entry(paths: list[ObservationPath], entries: Entries) -> ObservationPath:
    return max(paths, key=lambda path: math.prod(entries[path].shape or ()))


def get_basic_layout(space: spaces.Space) -> str:
    """Return the layout for `env.image_layout=null`, which quantizes an image to bytes within its space's bounds."""
    if isinstance(space, spaces.Box) and len(space.shape) == 2 and space.dtype == np.uint8:
        return "HW"
    if isinstance(space, spaces.Box) and len(space.shape) == 3 and space.is_bounded():
        first, middle, last = space.shape
        return "CHW" if first != middle and (middle == last or first < last) else "HWC"
    return "vector"


def _is_image(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        return False
    if len(space.shape) == 2:
        return space.dtype == np.uint8 or min(space.shape) >= _MIN_FLOAT_IMAGE_SIDE
    if len(space.shape) == 3 and (isinstance(space, spaces.MultiBinary) or space.is_bounded()):
        return True
    return len(space.shape) in (3, 4) and sorted(space.shape[-3:])[1] > _MAX_COLOR_CHANNELS


def _infer_channel_axis(shape: tuple[int, ...], is_symbolic: bool) -> str:
    """Return the layout if the two criteria do not conflict: images are square, and color channels are few."""
    stack_axis = "N" if len(shape) == 4 else ""
    first, middle, last = shape[-3:]
    if is_symbolic and first == middle:  # a grid may have any number of channels, and Gymnasium's are last
        return f"{stack_axis}HWC"
    candidates = set()
    if first != last and middle in (first, last):
        candidates.add("CHW" if middle == last else "HWC")
    if (first <= _MAX_COLOR_CHANNELS) != (last <= _MAX_COLOR_CHANNELS):
        candidates.add("CHW" if first < last else "HWC")
    if len(candidates) == 1:
        return stack_axis + candidates.pop()
    raise UserError(
        f"env.id: the channel axis of an image of shape {shape} is ambiguous. "
        f"Set env.image_layout={stack_axis}CHW or env.image_layout={stack_axis}HWC."
    )
