"""The ball and the agent's paddle in Pong and Breakout, found in the color screen. Coordinates are in its pixels."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from attnrl.config.schema import EnvConfig
from attnrl.envs.atari_ids import parse_atari_id

# Maps a screen [210, 160, 3] to a mask [210, 160] for each region. The screen may be the maximum of two frames.
type RegionDetector = Callable[[np.ndarray], dict[str, np.ndarray]]

_PONG_FIELD = np.s_[34:194]
_PONG_PADDLE = np.s_[34:194, 140:144]
# The green channel tells the objects apart: the field has 72, the opponent 130, the paddle 186 and the ball 236.
_PONG_PADDLE_GREEN = 186
_PONG_BALL_GREEN = 236

_BREAKOUT_FIELD = np.s_[32:, 8:152]  # within the walls
_BREAKOUT_BRICKS = np.s_[57:93, 8:152]
_BREAKOUT_BRICK_SHAPE = 6, 8
_BREAKOUT_PADDLE_ROWS = np.s_[189:193]
_BREAKOUT_MIN_PADDLE_WIDTH = 8  # the ball is narrower, also in two frames


def get_region_detector(cfg: EnvConfig) -> RegionDetector | None:
    detectors = {"pong": _detect_pong_regions, "breakout": _detect_breakout_regions}
    return detectors.get(parse_atari_id(cfg.id).rom) if cfg.backend == "ale" else None


def _detect_pong_regions(screen: np.ndarray) -> dict[str, np.ndarray]:
    green = screen[..., 1]
    ball, paddle = np.zeros((2, *green.shape), bool)
    ball[_PONG_FIELD] = green[_PONG_FIELD] == _PONG_BALL_GREEN
    paddle[_PONG_PADDLE] = green[_PONG_PADDLE] == _PONG_PADDLE_GREEN
    return {"ball": ball, "paddle": paddle}


def _detect_breakout_regions(screen: np.ndarray) -> dict[str, np.ndarray]:
    """The ball has the color of its row, so it is whatever is neither a complete brick nor the paddle."""
    is_lit = screen[..., 0] > 0
    ball, paddle = np.zeros((2, *is_lit.shape), bool)
    ball[_BREAKOUT_FIELD] = is_lit[_BREAKOUT_FIELD]

    brick_height, brick_width = _BREAKOUT_BRICK_SHAPE
    wall = ball[_BREAKOUT_BRICKS]
    is_brick = wall.reshape(len(wall) // brick_height, brick_height, -1, brick_width).all((1, 3))
    wall &= ~is_brick.repeat(brick_height, 0).repeat(brick_width, 1)

    is_paddle_color = (screen[_BREAKOUT_PADDLE_ROWS, :, 0] == 200).all(0)
    is_run_start = sliding_window_view(is_paddle_color, _BREAKOUT_MIN_PADDLE_WIDTH).all(1)
    paddle[_BREAKOUT_PADDLE_ROWS] = np.convolve(is_run_start, np.ones(_BREAKOUT_MIN_PADDLE_WIDTH)) > 0
    paddle &= ball
    return {"ball": ball & ~paddle, "paddle": paddle}
