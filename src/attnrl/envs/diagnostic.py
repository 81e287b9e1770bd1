"""The diagnostic task, cued visual search, in which the region that determines the correct action is known."""

import colorsys
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from attnrl.envs.tasks import ResetReturn, StepReturn, validate_option
from attnrl.errors import UserError

type VectorStepReturn = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]

ACTION_NAMES = ("UP", "LEFT", "DOWN", "RIGHT")

_RENDER_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 2}
_GLYPH_SIZE = 24  # in pixels


class CuedSearchBatch:
    """The state and the rules of B episodes, which start and end together.

    An observation [grid_size, grid_size, 2 color_count + 4] has one-hot channels for the cue's color, an arrow's color
    and an arrow's direction. The cue is at position (0, 0), and is constant within an episode. The first observation
    contains nothing else. Each later one is a trial: `1 + distractor_count` arrows of distinct colors, with new random
    positions and directions. The action that equals the direction of the arrow with the cue's color gets a reward of 1.
    """

    def __init__(
        self, env_count: int, distractor_count: int = 3, color_count: int = 4, grid_size: int = 4, trial_count: int = 10
    ) -> None:
        validate_option(distractor_count, "distractor_count", int)
        validate_option(color_count, "color_count", int, minimum=1)
        validate_option(grid_size, "grid_size", int, minimum=2)
        validate_option(trial_count, "trial_count", int, minimum=1)
        if distractor_count >= color_count:
            raise UserError(
                f"env.options.distractor_count={distractor_count} needs one color for each arrow. "
                f"Set env.options.color_count to at least {distractor_count + 1}."
            )
        if distractor_count + 2 > grid_size**2:
            raise UserError(
                f"env.options.grid_size={grid_size} is too small for the cue, the target and "
                f"distractor_count={distractor_count}. Increase it."
            )
        self.env_count = env_count
        self.arrow_count = 1 + distractor_count
        self.color_count = color_count
        self.grid_size = grid_size
        self.trial_count = trial_count
        self.observation_space = Box(0, 1, (grid_size, grid_size, 2 * color_count + len(ACTION_NAMES)), np.float32)
        self.action_space = Discrete(len(ACTION_NAMES))

    def reset(self, rng: np.random.Generator) -> ResetReturn:
        self._step_count = 0
        self._colors = self._sample_distinct_integers(rng, self.color_count)  # the target is the first arrow
        self._target_directions = np.full(self.env_count, -1)  # no action is correct before the first trial
        return self._observe(*np.empty((2, self.env_count, 0), int))

    def step(
        self, rng: np.random.Generator, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, bool, dict[str, Any]]:
        """Return the observations, the rewards [B], whether the episodes are done, and the info."""
        rewards = (actions == self._target_directions).astype(float)
        self._step_count += 1
        positions = 1 + self._sample_distinct_integers(rng, self.grid_size**2 - 1)
        directions = rng.integers(len(ACTION_NAMES), size=(self.env_count, self.arrow_count))
        self._target_directions = directions[:, 0]
        observations, info = self._observe(positions, directions)
        return observations, rewards, self._step_count > self.trial_count, info

    def render(self) -> np.ndarray:
        """Return uint8 [B, H, W, 3], aligned with the grid: the cue is a square, and an arrow is a triangle."""
        cues, colors, directions = np.split(self._observations, [self.color_count, 2 * self.color_count], axis=-1)
        palette = np.array([colorsys.hsv_to_rgb(hue / self.color_count, 0.8, 255) for hue in range(self.color_count)])
        y, x = np.indices((_GLYPH_SIZE, _GLYPH_SIZE)) * 2 / (_GLYPH_SIZE - 1) - 1
        square = (abs(x) < 0.8) & (abs(y) < 0.8)
        triangles = [np.rot90(square & (3 * abs(x) < y + 0.8), turn_count) for turn_count in range(len(ACTION_NAMES))]
        shapes = np.concatenate([cues.sum(-1, keepdims=True), directions], axis=-1)
        glyphs = np.tensordot(shapes, [square, *triangles], 1)
        images = np.einsum("bhwyx,bhwc->bhywxc", glyphs, (cues + colors) @ palette)
        return images.reshape(self.env_count, self.grid_size * _GLYPH_SIZE, -1, 3).astype(np.uint8)

    def _sample_distinct_integers(self, rng: np.random.Generator, stop: int) -> np.ndarray:
        """Return [B, arrow_count], sampled from `range(stop)` without replacement in each row."""
        return rng.random((self.env_count, stop)).argsort(1)[:, : self.arrow_count]

    def _observe(self, positions: np.ndarray, directions: np.ndarray) -> ResetReturn:
        """Return the observations and the info for arrows at the flat `positions` [B, N], where N may be 0."""
        env_indices = np.arange(self.env_count)[:, None]
        rows, columns = np.divmod(positions, self.grid_size)
        self._observations = np.zeros((self.env_count, *self.observation_space.shape), np.float32)
        self._observations[env_indices, 0, 0, self._colors[:, :1]] = 1
        self._observations[env_indices, rows, columns, self.color_count + self._colors[:, : positions.shape[1]]] = 1
        self._observations[env_indices, rows, columns, 2 * self.color_count + directions] = 1
        target_regions = np.zeros(self._observations.shape[:-1], bool)
        target_regions[env_indices, rows[:, :1], columns[:, :1]] = True
        return self._observations, {"target_region": target_regions}


class CuedSearch(gymnasium.Env):
    """A batch of one episode. `options` are those of `CuedSearchBatch`."""

    metadata = _RENDER_METADATA
    action_names = ACTION_NAMES

    def __init__(self, render_mode: str | None = None, **options: int) -> None:
        self.render_mode = render_mode
        self._batch = CuedSearchBatch(1, **options)
        self.observation_space = self._batch.observation_space
        self.action_space = self._batch.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetReturn:
        super().reset(seed=seed)
        observations, info = self._batch.reset(self.np_random)
        return observations[0], {"target_region": info["target_region"][0]}

    def step(self, action: int) -> StepReturn:
        observations, rewards, is_done, info = self._batch.step(self.np_random, np.array([action]))
        return observations[0], float(rewards[0]), is_done, False, {"target_region": info["target_region"][0]}

    def render(self) -> Any:
        return self._batch.render()[0]

    render_observation = render  # attnrl draws the attention over it


class CuedSearchVectorEnv(VectorEnv):
    """`num_envs` episodes, which are reset within their last step. `options` are those of `CuedSearchBatch`."""

    metadata = _RENDER_METADATA | {"autoreset_mode": AutoresetMode.SAME_STEP}
    action_names = ACTION_NAMES

    def __init__(self, num_envs: int = 1, render_mode: str | None = None, **options: int) -> None:
        self.num_envs = num_envs
        self.render_mode = render_mode
        self._batch = CuedSearchBatch(num_envs, **options)
        self.single_observation_space = self._batch.observation_space
        self.single_action_space = self._batch.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetReturn:
        super().reset(seed=seed)
        return self._batch.reset(self.np_random)

    def step(self, actions: np.ndarray) -> VectorStepReturn:
        observations, rewards, is_done, info = self._batch.step(self.np_random, actions)
        terminated = np.full(self.num_envs, is_done)
        if is_done:
            final_info = {"final_obs": observations, "_final_obs": terminated}
            observations, info = self.reset()
            info |= final_info
        return observations, rewards, terminated, np.zeros(self.num_envs, bool), info

    def render(self) -> tuple[Any, ...]:
        return tuple(self._batch.render())

    render_observation = render


gymnasium.register(
    "attnrl/CuedSearch-v0", f"{__name__}:CuedSearch", vector_entry_point=f"{__name__}:CuedSearchVectorEnv"
)
