"""Atari on ALE's native vector environment, and in a loop over `AtariEnv` where that cannot be used."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from ale_py import ALEInterface, AtariVectorEnv, LoggerMode

from attnrl.config.schema import DEFAULT_FRAME_SIZE, EnvConfig
from attnrl.envs.atari_env import AtariEnv, get_frame_geometry, get_screen_shape, get_sticky_actions
from attnrl.envs.atari_ids import parse_atari_id
from attnrl.envs.gym import SequentialVectorEnv
from attnrl.envs.spec import EnvSpec
from attnrl.envs.vector_env import StepResult, VectorEnv


class AleVectorEnv(VectorEnv):
    """ALE's threads stack the frames, unless `cfg` has wrappers, which need single frames."""

    def __init__(self, cfg: EnvConfig, seeds: Sequence[int], thread_count: int, render: bool) -> None:
        ALEInterface.setLoggerMode(LoggerMode.Error)
        size = cfg.frame_size or DEFAULT_FRAME_SIZE
        frame_stack = cfg.frame_stack or 4
        geometry = get_frame_geometry(cfg)
        self._rows = geometry.rows
        create_emulator = partial(_create_emulator, cfg, len(seeds), thread_count)
        self._ale = create_emulator(
            img_height=geometry.height, img_width=size, stack_num=1 if cfg.wrappers else frame_stack
        )
        action_names = tuple(action.name for action in self._ale.ale.get_action_set())
        self.spec = EnvSpec((1, size, size), frame_stack, action_names, geometry.visible_rows)

        # ALE cannot render: a second emulator with the same seeds and actions produces the color screens.
        self._color_emulator = None
        if render:
            height, width = get_screen_shape(cfg.id)
            self._color_emulator = create_emulator(img_height=height, img_width=width, stack_num=1, grayscale=False)
        self.reset(seeds)

    def reset(self, seeds: Sequence[int] | None = None) -> None:
        seed = np.array(seeds) if seeds else None
        frames, info = self._ale.reset(seed=seed)
        self.observations = frames[:, :, self._rows]
        self.lives = info["lives"]
        if self._color_emulator:
            self._screens = self._color_emulator.reset(seed=seed)[0]

    def send(self, actions: np.ndarray) -> None:
        if actions.min() < 0 or actions.max() >= self.spec.action_count:  # ALE would hang
            raise ValueError(f"actions must be from 0 to {self.spec.action_count - 1}, not {actions}")
        self._ale.send(actions)
        if self._color_emulator:
            self._screens = self._color_emulator.step(actions)[0]

    def receive(self) -> StepResult:
        frames, reward, terminated, truncated, info = self._ale.recv()
        truncated = truncated & ~terminated
        # Where an episode is done, `info` already describes the next one.
        life_lost = (info["lives"] < self.lives) & ~(terminated | truncated)
        self.observations = frames[:, :, self._rows]
        self.lives = info["lives"]
        final_observations = {
            int(index): info["final_obs"][index][:, self._rows] for index in np.flatnonzero(truncated)
        }
        return StepResult(reward, terminated, truncated, life_lost, final_observations, {})

    def render(self) -> np.ndarray:
        return self._screens[:, 0]

    def close(self) -> None:
        del self._ale, self._color_emulator  # deleting an emulator joins its threads


class SequentialAtariEnv(SequentialVectorEnv):
    """Lives and screens come from the emulators, whatever the wrappers return."""

    def __init__(self, cfg: EnvConfig, seeds: Sequence[int], render: bool) -> None:
        super().__init__(cfg, seeds, partial(AtariEnv, cfg, render))
        self.spec = replace(self.spec, visible_rows=get_frame_geometry(cfg).visible_rows)

    @property
    def lives(self) -> np.ndarray:
        return np.array([cast(AtariEnv, env.unwrapped).ale.lives() for env in self._envs])

    def receive(self) -> StepResult:
        previous_lives = self.lives
        step = super().receive()
        return step._replace(life_lost=(self.lives < previous_lives) & ~step.ended)

    def render(self) -> np.ndarray:
        return np.array([env.unwrapped.render() for env in self._envs])


def _create_emulator(cfg: EnvConfig, env_count: int, thread_count: int, **image_options: Any) -> AtariVectorEnv:
    return AtariVectorEnv(
        parse_atari_id(cfg.id).rom,
        env_count,
        num_threads=thread_count,
        autoreset_mode="SameStep",
        repeat_action_probability=get_sticky_actions(cfg),
        noop_max=cfg.noop_max,
        frameskip=cfg.frame_skip,
        maxpool=cfg.frame_skip > 1,
        max_num_frames_per_episode=cfg.max_frames,
        full_action_space=cfg.full_action_space,
        use_fire_reset=cfg.fire_on_reset,
        episodic_life=False,  # it would reset the emulator at the first lost life
        reward_clipping=False,  # scores need the raw reward; the learner clips
        **image_options,
    )
