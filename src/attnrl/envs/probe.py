"""Measurements of an environment under a random policy, taken before training."""

from typing import NamedTuple

import numpy as np

from attnrl.config.schema import EnvConfig
from attnrl.envs import EnvSpec, make_vector_env
from attnrl.errors import UserError
from attnrl.runtime.seeds import draw_env_seeds, isolate_global_generators

CALIBRATION_FRAME_COUNT = 2_000


class EnvProbe(NamedTuple):
    spec: EnvSpec
    episode_metric_names: list[str]


_probe_cache: dict[str, EnvProbe] = {}


def probe_env(cfg: EnvConfig) -> EnvProbe:
    if (key := repr(cfg)) not in _probe_cache:  # a sweep probes the same env for many jobs
        with make_vector_env(cfg, [0]) as envs:
            step = envs.step(envs.spec.sample_actions(np.random.default_rng(0), envs.observations))
            _probe_cache[key] = EnvProbe(envs.spec, list(step.episode_metrics))
    return _probe_cache[key]


def clear_probe_cache() -> None:
    """Call it before each command, since a notebook may have redefined an environment."""
    _probe_cache.clear()


def estimate_return_scale(cfg: EnvConfig, gamma: float) -> float:
    """Return the root mean square of the running discounted reward of a random policy with a fixed seed."""
    rng = np.random.default_rng(0)
    discounted_sum = 0.0
    squared_sums = []
    with isolate_global_generators(rng), make_vector_env(cfg, [0]) as envs:
        for _ in range(CALIBRATION_FRAME_COUNT // 4):
            step = envs.step(envs.spec.sample_actions(rng, envs.observations))
            discounted_sum = gamma * discounted_sum + (step.reward[0] if np.isfinite(step.reward[0]) else 0)
            squared_sums.append(discounted_sum**2)
            if step.ended[0]:
                discounted_sum = 0.0
    return float(np.sqrt(np.mean(squared_sums)))


def sample_random_frames(cfg: EnvConfig, rng: np.random.Generator) -> np.ndarray:
    """Return the frames [N, *packed_frame_shape] of a random policy, except those that contain NaN or infinity."""
    with isolate_global_generators(rng), make_vector_env(cfg, draw_env_seeds(rng, 1)) as envs:
        spec = envs.spec
        frames = np.empty((CALIBRATION_FRAME_COUNT, *spec.packed_frame_shape), spec.dtype)
        for frame in frames:
            frame[:] = envs.observations[0, -len(frame) :]
            envs.step(spec.sample_actions(rng, envs.observations))
    float_parts = [part for part in spec.unpack_frames(frames) if part is not None and part.dtype == np.float32]
    if not float_parts:
        return frames
    is_finite = np.all([np.isfinite(part).reshape(len(frames), -1).all(1) for part in float_parts], axis=0)
    if not is_finite.any():
        raise UserError(f"env.id={cfg.id}: every observation of a random policy contains NaN or infinity.")
    return frames[is_finite]
