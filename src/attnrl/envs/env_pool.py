"""EnvPool's batched C++ environments, such as Procgen and MiniGrid. The package is an optional dependency."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from attnrl.config.schema import EnvConfig
from attnrl.envs.actions import ActionConverter
from attnrl.envs.atari_ids import find_atari_id
from attnrl.envs.observations import ObservationConverter
from attnrl.envs.rendering import render_frames
from attnrl.envs.vector_env import StepResult, VectorEnv
from attnrl.envs.watchdog import apply_timeout
from attnrl.errors import UserError, format_suggestion

_FAST_FAMILIES = "classic_control", "minigrid", "toy_text"  # a step takes less time than waking a second thread
_ACTION_NAMES = {
    "minigrid": ("LEFT", "RIGHT", "FORWARD", "PICKUP", "DROP", "TOGGLE", "DONE"),
    "procgen": ("DOWNLEFT", "LEFT", "UPLEFT", "DOWN", "NOOP", "UP", "DOWNRIGHT", "RIGHT", "UPRIGHT", *"DAWSQE"),
}


class EnvPoolVectorEnv(VectorEnv):
    """Returns single frames. EnvPool would reset an env at its next step, so each done env is reset explicitly."""

    def __init__(self, cfg: EnvConfig, seeds: Sequence[int], thread_count: int) -> None:
        self._cfg = cfg
        self._thread_count = 1 if _get_family(cfg.id) in _FAST_FAMILIES else min(thread_count, len(seeds))
        self._pool = _create_pool(cfg, seeds, self._thread_count)
        observation_space, action_space, action_names = _describe_pool(cfg, self._pool)
        self._converter = ObservationConverter(cfg, observation_space, action_space, action_names)
        self._convert_actions = ActionConverter(action_space)
        self.spec = self._converter.spec
        self.reset()

    @apply_timeout
    def reset(self, seeds: Sequence[int] | None = None) -> None:
        if seeds:  # a pool is seeded when it is created
            self._pool = _create_pool(self._cfg, seeds, self._thread_count)
        self.observations = self._converter.convert_batch(self._pool.reset()[0])

    def send(self, actions: np.ndarray) -> None:
        self._pool.send(self._convert_actions(actions))

    @apply_timeout
    def receive(self) -> StepResult:
        observations, rewards, terminated, truncated, _ = self._pool.recv()
        done = terminated | truncated
        truncated = truncated & ~terminated
        frames = self._converter.convert_batch(observations, is_final=True)
        final_frames = {index: frames[index].copy() for index in truncated.nonzero()[0].tolist()}
        if done.any():
            frames[done] = self._converter.convert_batch(self._pool.reset(done.nonzero()[0].astype(np.int32))[0])
        self.observations = frames
        return StepResult(rewards.astype(float), terminated, truncated, np.zeros_like(done), final_frames, {})

    def render(self) -> np.ndarray:
        return render_frames(self.spec, self.observations, is_minigrid=_get_family(self._cfg.id) == "minigrid")

    def close(self) -> None:
        self._pool = None  # deleting a pool joins its threads


class EnvPoolEnv(gymnasium.Env):
    """A pool of one env, for Gymnasium wrappers."""

    def __init__(self, cfg: EnvConfig) -> None:
        self._cfg = cfg
        self._pool = _create_pool(cfg, [0], 1)
        self.observation_space, self.action_space, self.action_names = _describe_pool(cfg, self._pool)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._pool = _create_pool(self._cfg, [seed], 1)
        return _remove_batch_axis(self._pool.reset())

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return _remove_batch_axis(self._pool.step(np.array([action])))

    def close(self) -> None:
        self._pool = None


def _get_family(env_id: str) -> str:
    """Return the name of EnvPool's package that implements `env_id`."""
    try:
        from envpool.registration import registry
    except ImportError as error:
        raise UserError(
            f"env=envpool needs the envpool package ({error}). Run `pip install -e '.[envpool]'` in attnrl's clone."
        ) from None
    family = registry.specs[env_id][0].removeprefix("envpool.") if env_id in registry.specs else None
    if family == "atari" or (not family and find_atari_id(env_id)):
        raise UserError(f"env.id={env_id} is an Atari game, and env=envpool lacks the Atari protocol. Use env=atari.")
    if not family:
        hint = format_suggestion(env_id.rpartition(":")[2], registry.specs) or " See `envpool.list_all_envs()`."
        raise UserError(f"env.id={env_id} is not an EnvPool environment.{hint}")
    return family


def _create_pool(cfg: EnvConfig, seeds: Sequence[int], thread_count: int) -> Any:
    _get_family(cfg.id)  # validates the installation and the id
    import envpool

    env_count = len(seeds)
    arguments = {"num_envs": env_count, "batch_size": env_count, "num_threads": thread_count, "seed": list(seeds)}
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about the precision of a Box's bounds
            pool = envpool.make_gymnasium(cfg.id, **arguments, **cfg.options)
    except (TypeError, ValueError, AssertionError, RuntimeError) as error:
        reason = "a value has the wrong type" if "incompatible constructor" in str(error) else error
        raise UserError(f"env.id={cfg.id} cannot be created with env.options={cfg.options}: {reason}") from None
    if pool.config["max_num_players"] > 1:
        raise UserError(f"env.id={cfg.id} has several players. Choose an environment with one.")
    return pool


def _describe_pool(cfg: EnvConfig, pool: Any) -> tuple[spaces.Space, spaces.Space, tuple[str, ...] | None]:
    """Return the observation space, the action space and the action names of one env."""
    observation_space = pool.observation_space
    action_space = pool.action_space
    family = _get_family(cfg.id)
    if family == "minigrid" and "mission" not in str(cfg.observation_keys):
        # It is text, which is omitted by default, and EnvPool declares its bytes as a vector.
        mission_space = spaces.Text(observation_space["mission"].shape[0])
        observation_space = spaces.Dict({**observation_space, "mission": mission_space})
    action_names = _ACTION_NAMES[family][: action_space.n] if family in _ACTION_NAMES else None
    return observation_space, action_space, action_names


def _remove_batch_axis(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _remove_batch_axis(entry) for key, entry in value.items()}
    return tuple(map(_remove_batch_axis, value)) if isinstance(value, tuple) else value[0]
