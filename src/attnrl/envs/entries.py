"""The entries of a nested observation space, and their values as vectors."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from attnrl.errors import UserError

type ObservationPath = tuple[Any, ...]  # keys and indices into a nested observation
type Entries = dict[ObservationPath, spaces.Space]


def format_key(path: ObservationPath) -> str:
    """Return `path` as it is written in `env.observation_keys`."""
    return ".".join(map(str, path)) or "observation"


def select_entries(space: spaces.Space, keys: Any) -> tuple[Entries, dict[str, Any]]:
    """Return the entries that `keys`, the value of `env.observation_keys`, selects, and their fields of `EnvSpec`."""
    entries = dict(_get_leaves(space))
    usable_keys = [format_key(path) for path, leaf in entries.items() if _is_usable(leaf)]
    if keys == "auto":
        keys = usable_keys if 0 < len(usable_keys) < len(entries) else None
    selected = entries
    if keys is not None:
        keys = tuple(map(str, keys if isinstance(keys, list) else [keys]))
        selected = {path: leaf for path, leaf in entries.items() if any(_is_under(path, key) for key in keys)}
        if not keys or not all(any(_is_under(path, key) for path in entries) for key in keys):
            raise UserError(f"env.observation_keys={list(keys)} must be among {', '.join(map(format_key, entries))}.")
    for path, leaf in selected.items():
        if not _is_flattenable(leaf):
            raise UserError(
                f"env.id: {format_key(path)} is a {type(leaf).__name__}, which is neither an image nor a vector. "
                "Omit it from env.observation_keys, or convert it with env.wrappers."
            )
    omitted_keys = [format_key(path) for path in entries if path not in selected]
    return selected, {
        "observation_keys": keys,
        "unusable_entries": tuple(key for key in omitted_keys if key not in usable_keys),
    }


def flatten_values(space: spaces.Space, values: Sequence[Any]) -> np.ndarray:
    """Return B `values` of `space` as float32 [B, D]: `spaces.flatten` for a batch."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
        indices = _stack_values(space, values, np.int64, len(counts)) - np.ravel(space.start).astype(np.int64)
        if ((indices < 0) | (indices >= counts)).any():
            raise UserError(f"env.id: an observation is outside its space {space}: {np.asarray(values).tolist()}.")
        one_hot = np.zeros((len(values), counts.sum()), np.float32)
        np.put_along_axis(one_hot, indices + counts.cumsum() - counts, 1, axis=1)
        return one_hot
    if isinstance(space, spaces.Box):  # `spaces.flatten` casts to the declared dtype, which may truncate a value
        return _stack_values(space, values, np.float32, space.low.size)
    return np.array([spaces.flatten(space, value) for value in values], np.float32)


def _stack_values(space: spaces.Space, values: Sequence[Any], dtype: type[np.generic], size: int) -> np.ndarray:
    with suppress(ValueError):  # the envs' shapes differ, or are wrong
        return np.array(values, dtype).reshape(len(values), size)
    for value in values:
        if np.size(value) != size:
            raise UserError(f"env.id: an observation has shape {np.shape(value)}, and its space is {space}.")
    return np.array([np.ravel(value) for value in values], dtype)


def _get_leaves(space: spaces.Space, path: ObservationPath = ()) -> Iterator[tuple[ObservationPath, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, entry in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _get_leaves(entry, (*path, key))
    else:
        yield path, space


def _is_under(path: ObservationPath, key: str) -> bool:
    return f"{format_key(path)}.".startswith(f"{key}.")


def _is_usable(space: spaces.Space) -> bool:
    """Text flattens to character codes, which is rarely a useful input."""
    return _is_flattenable(space) and not isinstance(space, spaces.Text)


def _is_flattenable(space: spaces.Space) -> bool:
    with suppress(NotImplementedError):  # a custom space
        return space.is_np_flattenable
    return False
