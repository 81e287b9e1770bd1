"""Gymnasium environments, stepped sequentially."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, cast

import gymnasium
import numpy as np

from attnrl.config.schema import EnvConfig
from attnrl.envs.actions import ActionConverter
from attnrl.envs.observations import ObservationConverter
from attnrl.envs.rendering import render_frames
from attnrl.envs.validation import (
    REGION_KEY,
    get_action_mask,
    parse_reset_result,
    parse_step_result,
    parse_target_regions,
)
from attnrl.envs.vector_env import StepResult, VectorEnv
from attnrl.envs.watchdog import apply_timeout
from attnrl.envs.wrappers import import_wrappers


class SequentialVectorEnv(VectorEnv):
    """A loop over the envs that `create_env` returns, in the Gymnasium wrappers of `cfg`. It returns single frames.

    It replaces Gymnasium's `SyncVectorEnv`, because it validates what each env returns and applies the timeout to
    each call.
    """

    def __init__(self, cfg: EnvConfig, seeds: Sequence[int], create_env: Callable[[], gymnasium.Env]) -> None:
        self._env_id = cfg.id
        self._envs = [_create_wrapped_env(cfg, create_env) for _ in seeds]
        results = [self._reset_env(env, seed) for env, seed in zip(self._envs, seeds, strict=True)]
        env = self._envs[0]
        info = results[0][1]
        has_mask = cfg.action_masks is not False and get_action_mask(env, info) is not None
        action_names = _get_action_names(env)
        self._converter = ObservationConverter(cfg, env.observation_space, env.action_space, action_names, has_mask)
        self._convert_actions = ActionConverter(env.action_space)
        self.spec = self._converter.spec
        self._has_target_regions = self.spec.is_image and REGION_KEY in info
        self._set_observations(results)

    def reset(self, seeds: Sequence[int] | None = None) -> None:
        self._set_observations(
            [self._reset_env(env, seeds[index] if seeds else None) for index, env in enumerate(self._envs)]
        )

    def send(self, actions: np.ndarray) -> None:
        converted = self._convert_actions(actions)
        self._actions = converted.tolist() if self.spec.action_kind == "discrete" else converted

    def receive(self) -> StepResult:
        env_count = len(self._envs)
        rewards = np.zeros(env_count)
        terminated, truncated, life_lost = np.zeros((3, env_count), bool)
        final_observations = {}
        episode_metrics: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(env_count))
        results = []
        for env_index, (env, action) in enumerate(zip(self._envs, self._actions, strict=True)):
            result, rewards[env_index], is_terminated, is_truncated, metrics = self._step_env(env, action)
            for name, value in metrics.items():
                episode_metrics[name][env_index] = value
            if is_terminated:
                terminated[env_index] = True
            elif is_truncated:
                truncated[env_index] = True
                final_observations[env_index] = self._convert_results([env], [result], is_final=True)[0]
            results.append(self._reset_env(env, None) if is_terminated or is_truncated else result)
        self._set_observations(results)
        return StepResult(rewards, terminated, truncated, life_lost, final_observations, dict(episode_metrics))

    def render(self) -> np.ndarray:
        env = self._envs[0]
        if hasattr(env.unwrapped, "render_observation") and env.observation_space == env.unwrapped.observation_space:
            return np.array([cast(Any, env.unwrapped).render_observation() for env in self._envs])
        return render_frames(self.spec, self.observations, self._has_minigrid_view())

    def close(self) -> None:
        self.shrink(0)

    @apply_timeout
    def shrink(self, env_count: int) -> None:
        """Close and remove all but the first `env_count` envs."""
        while len(self._envs) > env_count:
            self._envs.pop().close()

    @apply_timeout
    def _reset_env(self, env: gymnasium.Env, seed: int | None) -> tuple[Any, Any]:
        return parse_reset_result(self._env_id, env.reset(seed=seed))

    @apply_timeout
    def _step_env(self, env: gymnasium.Env, action: Any) -> tuple[tuple[Any, Any], float, bool, bool, dict[str, float]]:
        return parse_step_result(self._env_id, env.step(action))

    def _set_observations(self, results: Sequence[tuple[Any, Any]]) -> None:
        """`results` holds each env's observation and info."""
        self.observations = self._convert_results(self._envs, results)
        if self._has_target_regions:
            regions = [info.get(REGION_KEY) for _, info in results]
            self.target_regions = parse_target_regions(self._env_id, regions, len(results))

    def _convert_results(
        self, envs: Sequence[gymnasium.Env], results: Sequence[tuple[Any, Any]], is_final: bool = False
    ) -> np.ndarray:
        masks = None
        if self.spec.has_action_mask:
            masks = [get_action_mask(env, info) for env, (_, info) in zip(envs, results, strict=True)]
            masks = [np.ones(self.spec.action_count) if mask is None else mask for mask in masks]
        return self._converter.convert_list([observation for observation, _ in results], masks, is_final)

    def _has_minigrid_view(self) -> bool:
        """A wrapper may have replaced MiniGrid's view with another encoding."""
        env: Any = self._envs[0].unwrapped
        image = self.spec.unpack_frames(self.observations[0]).main.transpose(1, 2, 0)
        return _is_minigrid(env) and np.array_equal(image, env.gen_obs()["image"])


@apply_timeout
def _create_wrapped_env(cfg: EnvConfig, create_env: Callable[[], gymnasium.Env]) -> gymnasium.Env:
    env = create_env()
    for create_wrapper in import_wrappers(cfg).env_wrappers:
        env = create_wrapper(env)
    return env


def _get_action_names(env: gymnasium.Env) -> Sequence[str] | None:
    if env.action_space != getattr(env.unwrapped, "action_space", None):  # a wrapper has changed the actions
        return getattr(env, "action_names", None)
    unwrapped: Any = env.unwrapped
    if _is_minigrid(unwrapped) and isinstance(env.action_space, gymnasium.spaces.Discrete):
        return [action.name.upper() for action in unwrapped.actions][: env.action_space.n]
    return getattr(unwrapped, "action_names", None)


def _is_minigrid(env: gymnasium.Env) -> bool:
    return hasattr(env, "get_pov_render")
