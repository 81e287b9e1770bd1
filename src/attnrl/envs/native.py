"""A Gymnasium env's own vector implementation, which it registers as its `vector_entry_point`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AutoresetMode

from attnrl.config.schema import EnvConfig
from attnrl.envs.actions import ActionConverter
from attnrl.envs.observations import MASK_KEY, ObservationConverter
from attnrl.envs.registry import find_registration, translate_creation_errors
from attnrl.envs.rendering import render_frames
from attnrl.envs.validation import (
    REGION_KEY,
    parse_batch_metrics,
    parse_batch_step_result,
    parse_reset_result,
    parse_target_regions,
)
from attnrl.envs.vector_env import StepResult, VectorEnv
from attnrl.envs.watchdog import apply_timeout
from attnrl.errors import UserError

_MIN_CARTPOLE_ENV_COUNT = 16  # a loop over fewer is as fast


class NativeVectorEnv(VectorEnv):
    """Returns the single frames of `env`, which resets within the step or else accepts a `reset_mask`."""

    def __init__(self, cfg: EnvConfig, seeds: Sequence[int], env: Any) -> None:
        self._env_id = cfg.id
        self._env = env
        self._env_count = len(seeds)
        self._resets_itself = env.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP
        observations, info = self._reset_env(seed=seeds[0])
        action_space = env.single_action_space
        action_names = getattr(env.unwrapped, "action_names", None)
        self._converter = ObservationConverter(
            cfg, env.single_observation_space, action_space, action_names, MASK_KEY in info
        )
        self._convert_actions = ActionConverter(action_space)
        self.spec = self._converter.spec
        self._has_target_regions = self.spec.is_image and REGION_KEY in info
        self.observations, self.target_regions = self._convert_batch(observations, info)

    def reset(self, seeds: Sequence[int] | None = None) -> None:
        """Gymnasium's vector envs take one seed."""
        self.observations, self.target_regions = self._convert_batch(*self._reset_env(seed=seeds[0] if seeds else None))

    def send(self, actions: np.ndarray) -> None:
        self._actions = self._convert_actions(actions)

    def receive(self) -> StepResult:
        observations, rewards, terminated, truncated, info = self._step_env()
        done = terminated | truncated
        truncated &= ~terminated
        truncated_indices = truncated.nonzero()[0].tolist()
        metrics = parse_batch_metrics(self._env_id, info, done)
        needs_reset = not self._resets_itself and bool(done.any())
        frames, regions = self._convert_batch(observations, info, is_final=needs_reset)
        if needs_reset:
            final_frames = {index: frames[index].copy() for index in truncated_indices}
            first_frames, first_regions = self._convert_batch(*self._reset_env(options={"reset_mask": done}), True)
            frames[done] = first_frames[done]
            if regions is not None and first_regions is not None:
                regions[done] = first_regions[done]
        else:
            final_frames = {index: self._convert_final_observation(info, index) for index in truncated_indices}
        self.observations, self.target_regions = frames, regions
        return StepResult(rewards, terminated, truncated, np.zeros_like(done), final_frames, metrics)

    def render(self) -> np.ndarray:
        if hasattr(self._env, "render_observation"):
            return np.array(self._env.render_observation())
        return render_frames(self.spec, self.observations)

    @apply_timeout
    def close(self) -> None:
        self._env.close()

    @apply_timeout
    def _reset_env(self, **arguments: Any) -> tuple[Any, Any]:
        return parse_reset_result(self._env_id, self._env.reset(**arguments))

    @apply_timeout
    def _step_env(self) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Mapping[str, Any]]:
        return parse_batch_step_result(self._env_id, self._env.step(self._actions), self._env_count)

    def _convert_batch(self, observations: Any, info: Any, is_final: bool = False) -> tuple[np.ndarray, Any]:
        """Return the frames, and the target regions or None."""
        frames = self._converter.convert_batch(observations, self._get_masks(info), is_final)
        if not self._has_target_regions:
            return frames, None
        return frames, parse_target_regions(self._env_id, info.get(REGION_KEY), self._env_count)

    def _convert_final_observation(self, info: Mapping[str, Any], env_index: int) -> np.ndarray:
        if "final_obs" not in info:
            raise UserError(f'env.id={self._env_id}: step() must return info["final_obs"] at a truncation.')
        observations = info["final_obs"]
        masks = self._get_masks(info.get("final_info", {}))
        if isinstance(observations, Mapping):  # each entry has a batch axis
            return self._converter.convert_batch(observations, masks, is_final=True)[env_index]
        env_masks = None if masks is None else [masks[env_index]]
        return self._converter.convert_list([observations[env_index]], env_masks, is_final=True)[0]

    def _get_masks(self, info: Mapping[str, Any]) -> Any:
        if not self.spec.has_action_mask:
            return None
        return info[MASK_KEY] if MASK_KEY in info else np.ones((self._env_count, self.spec.action_count))


@apply_timeout
def create_native_env(cfg: EnvConfig, env_count: int) -> gymnasium.vector.VectorEnv | None:
    """Return the vector implementation of `cfg.id`, or None if it has none that can reset an env within a step.

    With the autoreset mode NEXT_STEP, an env's first observation arrives only after the others have taken a step.
    """
    registration = find_registration(cfg)
    if not (registration and registration.vector_entry_point) or registration.additional_wrappers:
        return None
    # The single env may accept more options, or else reports the same error.
    ignored_errors = [UserError] if registration.entry_point else []
    with suppress(*ignored_errors), translate_creation_errors(cfg):
        env = gymnasium.make_vec(registration, env_count, "vector_entry_point", **cfg.options)
        if type(env) is CartPoleVectorEnv and env_count >= _MIN_CARTPOLE_ENV_COUNT:
            return _MaskedResetCartPole(env)
        if env.metadata.get("autoreset_mode") in (AutoresetMode.SAME_STEP, AutoresetMode.DISABLED):
            return env
        env.close()
    return None


class _MaskedResetCartPole(gymnasium.vector.VectorWrapper):
    """Gives Gymnasium's CartPole, whose autoreset mode is NEXT_STEP, a `reset_mask`."""

    def __init__(self, env: CartPoleVectorEnv) -> None:
        super().__init__(env)
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED}

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if not options:
            return self.env.reset(seed=seed)
        env = cast(Any, self.env)
        mask = options["reset_mask"]
        env.state[:, mask] = env.np_random.uniform(env.low, env.high, (len(env.state), mask.sum()))
        env.steps[mask] = 0
        env.prev_done[mask] = False
        return env.state.T.astype(np.float32), {}
