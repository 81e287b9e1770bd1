"""Conversion of the network's actions to those of a Gymnasium action space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from attnrl.errors import UserError

_MAX_SCALED_BOUND = 1e6  # a larger bound stands for infinity


def describe_action_space(space: spaces.Space, names: Sequence[str] | None = None) -> dict[str, Any]:
    """Return the fields of `EnvSpec` that describe the actions of `space`."""
    fields: dict[str, Any]
    match space:
        case spaces.Discrete():
            return {"action_names": _select_action_names(names, [str(index) for index in range(space.n)])}
        case spaces.MultiDiscrete():
            fields = {"action_kind": "multi_discrete", "choice_counts": tuple(space.nvec.ravel().tolist())}
        case spaces.MultiBinary():
            fields = {"action_kind": "multi_discrete", "choice_counts": (2,) * int(np.prod(space.shape))}
        case spaces.Box():
            bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
            fields = {"action_kind": "continuous", "action_bounds": tuple(bounds)}
        case _:
            raise UserError(
                f"env.id: the action space is a {type(space).__name__}. Convert it to Discrete, MultiDiscrete, "
                "MultiBinary or Box with env.wrappers."
            )
    default_names = [f"action[{index}]" for index in range(np.prod(space.shape or 1))]
    return fields | {"action_names": _select_action_names(names, default_names)}


def _select_action_names(names: Sequence[str] | None, default_names: list[str]) -> tuple[str, ...]:
    """The number of names determines the size of the network's output."""
    if names and len(names) != len(default_names):
        raise UserError(
            f"env.id: action_names has {len(names)} entries, and the action space needs {len(default_names)}. "
            "Give one for each Discrete action, or else for each dimension."
        )
    return tuple(names or default_names)


def get_action_scaling(bounds: Sequence[tuple[float, float]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset and the scale that map [-1, 1] to `bounds`. An unbounded dimension is not scaled."""
    is_bounded = (np.abs(bounds) <= _MAX_SCALED_BOUND).all(1, keepdims=True)
    low, high = np.where(is_bounded, bounds, [-1, 1]).T
    return (high + low) / 2, (high - low) / 2


class ActionConverter:
    def __init__(self, space: spaces.Space) -> None:
        self._space = space
        if isinstance(space, spaces.Box):
            self._offset, self._scale = get_action_scaling(describe_action_space(space)["action_bounds"])

    def __call__(self, actions: np.ndarray) -> np.ndarray:
        """Map the network's `actions` [B] or [B, K] to [B, *space.shape]."""
        space = self._space
        shape = (len(actions), *(space.shape or ()))
        if isinstance(space, spaces.Box):
            scaled = (self._offset + self._scale * actions).reshape(shape).clip(space.low, space.high)
            return (scaled if space.dtype.kind == "f" else scaled.round()).astype(space.dtype)
        return (actions.reshape(shape) + getattr(space, "start", 0)).astype(space.dtype)
