"""One Atari game as a Gymnasium env, for what ALE's vector env lacks: Gymnasium wrappers, modes and difficulties."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, LoggerMode, roms

from attnrl.config.schema import DEFAULT_FRAME_SIZE, EnvConfig
from attnrl.envs.atari_ids import parse_atari_id
from attnrl.errors import UserError

_METADATA = {"render_modes": ["rgb_array"], "render_fps": 15}


class FrameGeometry(NamedTuple):
    """ALE cannot crop, so a screen is resized to `height` rows, from which `rows` are sliced."""

    height: int
    rows: slice

    @property
    def visible_rows(self) -> tuple[float, float]:
        return self.rows.start / self.height, self.rows.stop / self.height


def get_frame_geometry(cfg: EnvConfig) -> FrameGeometry:
    size = cfg.frame_size or DEFAULT_FRAME_SIZE
    height = size
    top = 0
    if cropped_rows := cfg.crop_top + cfg.crop_bottom:
        screen_height = cfg.screen_height or get_screen_shape(cfg.id)[0]
        height = round(size * screen_height / (screen_height - cropped_rows))
        top = min(round(cfg.crop_top * height / screen_height), height - size)
    return FrameGeometry(height, slice(top, top + size))


def get_sticky_actions(cfg: EnvConfig) -> float:
    return parse_atari_id(cfg.id).sticky_actions if cfg.sticky_actions is None else cfg.sticky_actions


@cache
def get_screen_shape(env_id: str) -> tuple[int, int]:
    """Return the height and the width of the ROM's screen. The height is 210 for most, and up to 250."""
    ALEInterface.setLoggerMode(LoggerMode.Error)
    emulator = ALEInterface()
    _load_rom(emulator, env_id)
    return emulator.getScreenDims()


class AtariEnv(gymnasium.Env):
    """The protocol of `AleVectorEnv`, with the same trajectory for a seed. An observation is one gray frame [H, W].

    With `pools_color_screens`, `render` returns the maximum of a step's last two screens, as in the observation.
    """

    metadata = _METADATA
    render_mode = "rgb_array"

    def __init__(self, cfg: EnvConfig, pools_color_screens: bool = False) -> None:
        self._cfg = cfg
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.ale = ALEInterface()
        self.ale.setFloat("repeat_action_probability", get_sticky_actions(cfg))
        self._load_game()
        self._actions = self.ale.getLegalActionSet() if cfg.full_action_space else self.ale.getMinimalActionSet()
        self.action_names = tuple(action.name for action in self._actions)
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))

        size = cfg.frame_size or DEFAULT_FRAME_SIZE
        self.observation_space = gymnasium.spaces.Box(0, 255, (size, size), np.uint8)
        geometry = get_frame_geometry(cfg)
        screen_height, screen_width = self.ale.getScreenDims()
        self._row_taps = tuple(taps[:, geometry.rows] for taps in _get_area_taps(screen_height, geometry.height))
        self._column_taps = _get_area_taps(screen_width, size)
        self._screens = np.zeros((2, screen_height, screen_width), np.uint8)  # the last two, newest first
        self._color_screens = np.zeros((*self._screens.shape, 3), np.uint8) if pools_color_screens else None
        self._noop_rng = np.random.default_rng()

    def get_action_meanings(self) -> list[str]:
        """The name under which wrappers for Atari look for `action_names`."""
        return list(self.action_names)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self.ale.setInt("random_seed", seed)
            self._load_game()
            self._noop_rng = np.random.default_rng(np.random.RandomState(seed))  # the stream of `std::mt19937`
        self.ale.reset_game()
        noop_count = self._noop_rng.integers(max(self._cfg.noop_max, 1))
        if self._cfg.fire_on_reset and Action.FIRE in self._actions:
            self.ale.act(Action.FIRE)
            noop_count -= 1
        for _ in range(noop_count):
            self.ale.act(Action.NOOP)
            if self.ale.game_over():
                self.ale.reset_game()
        self._frame_count = 0
        self._capture_screen(0)
        for screens in self._get_screen_buffers():
            screens[1] = 0
        return self._get_observation(), {"lives": self.ale.lives()}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = 0
        for remaining_count in reversed(range(self._cfg.frame_skip)):
            reward += self.ale.act(self._actions[action])
            self._frame_count += 1
            terminated = self.ale.game_over()
            truncated = self._frame_count >= self._cfg.max_frames
            if terminated or truncated:
                break
            if remaining_count < len(self._screens):
                self._capture_screen(remaining_count)
        return self._get_observation(), reward, terminated, truncated, {"lives": self.ale.lives()}

    def render(self) -> Any:
        return self.ale.getScreenRGB() if self._color_screens is None else self._color_screens[0].copy()

    def _capture_screen(self, index: int) -> None:
        self.ale.getScreenGrayscale(self._screens[index])
        if self._color_screens is not None:
            self.ale.getScreenRGB(self._color_screens[index])

    def _get_screen_buffers(self) -> list[np.ndarray]:
        return [screens for screens in (self._screens, self._color_screens) if screens is not None]

    def _load_game(self) -> None:
        _load_rom(self.ale, self._cfg.id)
        for key, value, valid_values, set_value in (
            ("mode", self._cfg.mode, self.ale.getAvailableModes(), self.ale.setMode),
            ("difficulty", self._cfg.difficulty, self.ale.getAvailableDifficulties(), self.ale.setDifficulty),
        ):
            if value is None:
                continue
            if value not in valid_values:
                choices = ", ".join(map(str, valid_values))
                raise UserError(f"env.{key}={value} does not exist in {self._cfg.id}. The values are {choices}.")
            set_value(value)

    def _get_observation(self) -> np.ndarray:
        for screens in self._get_screen_buffers():
            np.maximum(*screens, out=screens[0])
        resized = _resize_rows(_resize_rows(self._screens[0].T, *self._column_taps).T, *self._row_taps)
        return np.rint(resized).astype(np.uint8)


def _load_rom(emulator: ALEInterface, env_id: str) -> None:
    emulator.loadROM(cast(Path, roms.get_rom_path(parse_atari_id(env_id).rom)))


def _get_area_taps(input_size: int, output_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and the weights [K, `output_size`] of the input pixels that each output pixel covers."""
    scale = input_size / output_size
    starts = np.arange(output_size) * scale
    indices = starts.astype(int) + np.arange(np.ceil(scale) + 1, dtype=int)[:, None]
    overlaps = (np.minimum(indices + 1, starts + scale) - np.maximum(indices, starts)).clip(0)
    is_used = (overlaps > 1e-9).any(1)
    return indices[is_used].clip(max=input_size - 1), (overlaps[is_used] / scale).astype(np.float32)


def _resize_rows(image: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """It adds in the order of OpenCV's INTER_AREA, which ALE uses, so that the result rounds to the same bytes."""
    return (image[indices] * weights[..., None]).sum(0)
