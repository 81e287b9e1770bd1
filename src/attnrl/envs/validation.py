"""Validation of the values that a user's environment returns."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from attnrl.envs.observations import MASK_KEY
from attnrl.errors import UserError

REGION_KEY = "target_region"  # of `info`

# Columns of episodes.csv, and metrics of the evaluation and the report.
_RESERVED_NAMES = {"score", "length", "env_steps", "seconds", "mean_q", "cut_short", "area", "q_swing"}
_SCALAR_TYPES = float, int, np.floating, np.bool_


def parse_step_result(env_id: str, result: Any) -> tuple[tuple[Any, Any], float, bool, bool, dict[str, float]]:
    """Return the observation with the info, the reward, `terminated`, `truncated` and the episode metrics."""
    observation, reward, terminated, truncated, info = _validate_step_structure(env_id, result)
    return (
        (observation, info),
        _to_scalar(env_id, "the reward", reward),
        bool(_to_scalar(env_id, "terminated", terminated)),
        bool(_to_scalar(env_id, "truncated", truncated)),
        _parse_episode_metrics(env_id, info["tallies"], _to_scalar) if "tallies" in info else {},
    )


def parse_batch_step_result(
    env_id: str, result: Any, env_count: int
) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Mapping[str, Any]]:
    """Return the `result` of a vector env's `step`, with new arrays for the rewards and the flags."""
    observations, rewards, terminated, truncated, info = _validate_step_structure(env_id, result)
    return (
        observations,
        _to_batch(env_id, "the reward", rewards, env_count),
        _to_batch(env_id, "terminated", terminated, env_count) != 0,
        _to_batch(env_id, "truncated", truncated, env_count) != 0,
        info,
    )


def parse_batch_metrics(env_id: str, info: Mapping[str, Any], done: np.ndarray) -> dict[str, np.ndarray]:
    """Gymnasium's own vector envs move the info of the envs that are `done` to `info["final_info"]`."""
    convert = partial(_to_batch, env_count=len(done))
    metrics = _parse_episode_metrics(env_id, info.get("tallies", {}), convert)
    for name, values in _parse_episode_metrics(env_id, info.get("final_info", {}).get("tallies", {}), convert).items():
        metrics[name] = np.where(done, values, metrics.get(name, 0))
    return {name: values for name, values in metrics.items() if not (name[:1] == "_" and name[1:] in metrics)}


def parse_reset_result(env_id: str, result: Any) -> tuple[Any, Mapping[str, Any]]:
    """Return the observation and the info."""
    if not (isinstance(result, tuple) and len(result) == 2):
        raise UserError(f"env.id={env_id}: reset() must return (observation, info).")
    return result[0], result[1] if isinstance(result[1], Mapping) else {}


def parse_target_regions(env_id: str, regions: Any, env_count: int) -> np.ndarray:
    """Return a new bool array [B, h, w]."""
    with suppress(ValueError):  # the shapes differ
        array = np.array(regions, bool)
        if array.ndim == 3 and len(array) == env_count:
            return array
    raise UserError(f'env.id={env_id}: reset() and step() must return info["{REGION_KEY}"] with one 2-D shape.')


def get_action_mask(env: gymnasium.Env, info: Mapping[str, Any]) -> Any:
    """Return the mask in `info`, as in Gymnasium's Taxi, or from `action_masks()`, as in sb3-contrib, or None."""
    if MASK_KEY in info:
        return info[MASK_KEY]
    get_mask = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return get_mask() if callable(get_mask) else None


def _validate_step_structure(env_id: str, result: Any) -> tuple[Any, ...]:
    if not (isinstance(result, tuple) and len(result) == 5 and isinstance(result[4], Mapping)):
        raise UserError(f"env.id={env_id}: step() must return (observation, reward, terminated, truncated, info dict).")
    return result


def _parse_episode_metrics[Value](
    env_id: str, metrics: Any, convert: Callable[[str, str, Any], Value]
) -> dict[str, Value]:
    if not (isinstance(metrics, Mapping) and all(isinstance(name, str) for name in metrics)):
        raise UserError(f'env.id={env_id}: info["tallies"] must map names to numbers, and is {metrics!r}.')
    if reserved := _RESERVED_NAMES.intersection(metrics):
        raise UserError(f'env.id={env_id}: info["tallies"] has "{min(reserved)}", which attnrl records. Rename it.')
    return {name: convert(env_id, f'info["tallies"]["{name}"]', value) for name, value in metrics.items()}


def _to_batch(env_id: str, name: str, values: Any, env_count: int) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != (env_count,) or array.dtype.kind not in "biuf":
        raise UserError(
            f"env.id={env_id}: {name} must be one number for each of {env_count} envs, and is {array.dtype} with "
            f"shape {array.shape}."
        )
    return array.astype(float)


def _to_scalar(env_id: str, name: str, value: Any) -> float:
    if isinstance(value, _SCALAR_TYPES):
        return float(value)
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        actual = f"has shape {array.shape}" if array.size != 1 else f"is {value!r}"
        raise UserError(f"env.id={env_id}: {name} must be one number, and {actual}.")
    return float(array.item())
