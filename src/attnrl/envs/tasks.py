"""The built-in toy tasks, as plain Gymnasium environments."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import MountainCarEnv
from gymnasium.spaces import Box, Discrete

from attnrl.errors import UserError

type ResetReturn = tuple[np.ndarray, dict[str, Any]]
type StepReturn = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


def validate_option(value: Any, name: str, expected_type: type[int], minimum: int = 0) -> None:
    """`env.options` has no schema, so a string such as "no" would otherwise be truthy."""
    if type(value) is not expected_type or value < minimum:
        expected = "true or false" if expected_type is bool else f"an integer of at least {minimum}"
        raise UserError(f"env.options.{name}={value} must be {expected}.")


class Catch(gymnasium.Env):
    """A ball falls down a random column. The paddle on the bottom row gets +1 for a catch, -1 for a miss."""

    action_names = ("LEFT", "STAY", "RIGHT")

    def __init__(self, cells: int = 10, cell_pixels: int = 6) -> None:
        validate_option(cells, "cells", int, minimum=2)
        validate_option(cell_pixels, "cell_pixels", int, minimum=1)
        self.cells = cells
        self.cell_pixels = cell_pixels
        self.observation_space = Box(0, 255, (cells * cell_pixels,) * 2, np.uint8)
        self.action_space = Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetReturn:
        super().reset(seed=seed)
        self.ball_row = 0
        self.ball_column = int(self.np_random.integers(self.cells))
        self.paddle_column = self.cells // 2
        return self._render_observation(), {}

    def step(self, action: int) -> StepReturn:
        self.paddle_column = min(max(self.paddle_column + action - 1, 0), self.cells - 1)
        self.ball_row += 1
        is_done = self.ball_row == self.cells - 1
        reward = (1.0 if self.paddle_column == self.ball_column else -1.0) if is_done else 0.0
        return self._render_observation(), reward, is_done, False, {}

    def _render_observation(self) -> np.ndarray:
        image = np.zeros((self.cells, self.cell_pixels) * 2, np.uint8)
        image[-1, :, self.paddle_column] = 128
        image[self.ball_row, :, self.ball_column] = 255
        return image.reshape(self.cells * self.cell_pixels, -1)


class Recall(gymnasium.Env):
    """The first observation contains a cue. After `delay` steps, the matching action gets +1, the other -1."""

    action_names = ("FIRST", "SECOND")

    def __init__(self, delay: int = 4) -> None:
        validate_option(delay, "delay", int, minimum=1)
        self.delay = delay
        self.observation_space = Box(-1, 1, (2,), np.float32)  # the cue, and whether the answer is due
        self.action_space = Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetReturn:
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        self.step_count = 0
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action: int) -> StepReturn:
        is_done = self.step_count == self.delay
        self.step_count += 1
        reward = (1.0 if action == self.cue else -1.0) if is_done else 0.0
        return np.array([0, self.step_count == self.delay], np.float32), reward, is_done, False, {}


class ShapedMountainCar(gymnasium.Env):
    """MountainCar with the reward of Chang et al. 2022. Its episode metrics are the true return and success."""

    action_names = ("LEFT", "COAST", "RIGHT")

    def __init__(self, hide_velocity: bool = False) -> None:
        validate_option(hide_velocity, "hide_velocity", bool)
        self.car = MountainCarEnv()
        self._observed_slice = slice(1 if hide_velocity else 2)
        self.observation_space = Box(self.car.low[self._observed_slice], self.car.high[self._observed_slice])
        self.action_space = Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetReturn:
        return self.car.reset(seed=seed)[0][self._observed_slice], {}

    def step(self, action: int) -> StepReturn:
        state, true_reward, at_flag, _, _ = self.car.step(action)
        position, velocity = state.tolist()
        episode_metrics = {"true_return": true_reward, "reached_flag": at_flag}
        return (
            state[self._observed_slice],
            abs(position + 0.6) + 10 * abs(velocity),
            at_flag,
            False,
            {"tallies": episode_metrics},
        )


gymnasium.register("attnrl/Catch-v0", f"{__name__}:Catch")
gymnasium.register("attnrl/Recall-v0", f"{__name__}:Recall")
gymnasium.register("attnrl/MountainCar-v0", f"{__name__}:ShapedMountainCar", max_episode_steps=200)
