"""The steps between a back end's newest frames and the observations: the frame wrappers, then the frame stack."""

from collections.abc import Sequence

import numpy as np

from attnrl.envs.frame_wrappers import FrameWrapper
from attnrl.envs.vector_env import StepResult, VectorEnv


class FramePipeline(VectorEnv):
    """Wraps `envs` whose observations are single frames, and that have been reset with `seeds`."""

    def __init__(self, envs: VectorEnv, wrappers: Sequence[FrameWrapper], seeds: Sequence[int]) -> None:
        self.spec = envs.spec
        self.unwrapped = envs
        self._wrappers = wrappers
        self._frame_length = self.spec.packed_frame_shape[0]  # along the axis of the stack
        self._start_all_episodes(seeds)

    def reset(self, seeds: Sequence[int] | None = None) -> None:
        self.unwrapped.reset(seeds)
        self._start_all_episodes(seeds)

    def send(self, actions: np.ndarray) -> None:
        self.unwrapped.send(actions)

    def receive(self) -> StepResult:
        step = self.unwrapped.receive()
        for wrapper in self._wrappers:
            wrapper.advance_state()
        if final_frames := step.final_observations:
            frames = self.unwrapped.observations.copy()
            frames[list(final_frames)] = list(final_frames.values())
            observations = self._stack_frames(frames)
            step = step._replace(final_observations={index: observations[index].copy() for index in final_frames})
        self._update_observations(step.ended.nonzero()[0].tolist())
        return step

    def render(self) -> np.ndarray:
        screens = self.unwrapped.render().copy()
        for wrapper in self._wrappers:
            wrapper.transform_screens(screens)
        return screens

    def close(self) -> None:
        self.unwrapped.close()

    def _start_all_episodes(self, seeds: Sequence[int] | None) -> None:
        if seeds:
            for stream, wrapper in enumerate(self._wrappers, start=1):  # stream 0 would equal the env's own
                wrapper.rngs = [np.random.default_rng([seed, stream]) for seed in seeds]
        env_count = len(self.unwrapped.observations)
        self.observations = np.zeros((env_count, *self.spec.shape), self.spec.dtype)
        self._update_observations(range(env_count))

    def _update_observations(self, started_indices: Sequence[int]) -> None:
        for wrapper in self._wrappers:
            for env_index in started_indices:
                wrapper.start_episode(env_index)
        self.observations = self._stack_frames(self.unwrapped.observations)
        for env_index in started_indices:
            self.observations[env_index, : -self._frame_length] = 0
        self.target_regions = self.unwrapped.target_regions

    def _stack_frames(self, frames: np.ndarray) -> np.ndarray:
        """Return new observations that end with the transformed `frames`."""
        if self._wrappers:
            parts = self.spec.unpack_frames(frames)
            main = parts.main.copy()
            for wrapper in self._wrappers:
                wrapper.transform_frames(main)
            frames = self.spec.pack_frames(parts._replace(main=main))
        return np.concatenate([self.observations[:, self._frame_length :], frames], axis=1)
