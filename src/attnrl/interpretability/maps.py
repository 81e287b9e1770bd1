"""The kinds of attention map, told apart by their shapes."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from attnrl.envs import EnvSpec


def select_spatial_maps(maps: Mapping[str, ArrayLike], spec: EnvSpec) -> dict[str, np.ndarray]:
    """Return the maps over the image as [N, h, w]. Each head of a map [N, heads, h, w] is named `name[index]`."""
    spatial_maps = {}
    for name, weights in maps.items() if spec.is_image else ():
        array = np.asarray(weights)
        if array.ndim == 3:
            spatial_maps[name] = array
        elif array.ndim == 4:
            spatial_maps |= {f"{name}[{index}]": head for index, head in enumerate(array.swapaxes(0, 1))}
    return spatial_maps


def select_nonspatial_maps(maps: Mapping[str, np.ndarray], spec: EnvSpec) -> dict[str, np.ndarray]:
    """Return the other maps, such as those over channels or over time, as [N, K]."""
    return {
        name: weights.reshape(len(weights), -1)
        for name, weights in maps.items()
        if not select_spatial_maps({name: weights}, spec)
    }


def normalize_mass(maps: np.ndarray) -> np.ndarray:
    """Scale each of `maps` [..., h, w] to a sum of 1, after shifting a negative minimum to 0. Zeros become uniform."""
    mass = maps - maps.min((-2, -1), keepdims=True).clip(max=0)
    mass = np.where(mass.any((-2, -1), keepdims=True), mass, 1)
    return mass / mass.sum((-2, -1), keepdims=True)
