"""Conversion of Gymnasium observations to frames: which entries are used, and as which part."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from attnrl.config.schema import EnvConfig
from attnrl.envs.actions import describe_action_space
from attnrl.envs.entries import Entries, ObservationPath, flatten_values, format_key, select_entries
from attnrl.envs.image_layouts import find_image
from attnrl.envs.images import ImageConverter
from attnrl.envs.spec import EnvSpec, ObservationParts
from attnrl.errors import UserError

MASK_KEY = "action_mask"  # of an observation or of `info`


class ObservationConverter:
    """Converts the observations of B envs to frames [B, *spec.packed_frame_shape].

    `has_external_mask` says that the env gives an action mask outside its observation. The caller then passes the
    masks to each conversion.
    """

    def __init__(
        self,
        cfg: EnvConfig,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        action_names: Sequence[str] | None = None,
        has_external_mask: bool = False,
    ) -> None:
        self._entries, selection_fields = select_entries(observation_space, cfg.observation_keys)
        self._image_path, layout, resolved_layout = find_image(observation_space, self._entries, cfg)
        self._vector_entries: Entries = {path: leaf for path, leaf in self._entries.items() if path != self._image_path}
        vector_entries = tuple((format_key(path), spaces.flatdim(leaf)) for path, leaf in self._vector_entries.items())
        vector_size = sum(size for _, size in vector_entries)
        observation_fields: dict[str, Any] = {"frame_shape": (vector_size,), "frame_stack": cfg.frame_stack or 1}
        if self._image_path is not None:
            self._convert_images = ImageConverter(self._entries[self._image_path], layout, resolved_layout is None, cfg)
            observation_fields = self._convert_images.spec_fields | {"vector_size": vector_size}

        self._has_mask_entry = isinstance(observation_space, spaces.Dict) and MASK_KEY in observation_space.spaces
        has_mask = (self._has_mask_entry or has_external_mask) and not isinstance(action_space, spaces.Box)
        if cfg.action_masks and not has_mask:
            raise UserError(f'env.action_masks=true needs discrete actions, and "{MASK_KEY}" in observation or info.')
        self.spec = EnvSpec(
            **observation_fields,
            **selection_fields,
            **describe_action_space(action_space, action_names),
            action_space=action_space,
            vector_entries=vector_entries,
            image_layout=resolved_layout,
            has_action_mask=has_mask and cfg.action_masks is not False,
        )

    def convert_list(self, observations: Sequence[Any], masks: Any = None, is_final: bool = False) -> np.ndarray:
        """Convert one observation per env. No action follows a final one, so its mask may allow none."""
        return self._convert(lambda path: [_get_entry(item, path) for item in observations], masks, is_final)

    def convert_batch(self, observations: Any, masks: Any = None, is_final: bool = False) -> np.ndarray:
        """Convert the observations of a Gymnasium vector env, in which each entry has a batch axis."""
        return self._convert(lambda path: _get_entry(observations, path), masks, is_final)

    def _convert(self, get_values: Callable[[ObservationPath], Any], masks: Any, is_final: bool) -> np.ndarray:
        vectors = [flatten_values(leaf, get_values(path)) for path, leaf in self._vector_entries.items()]
        vector = np.concatenate(vectors, axis=1) if vectors else None
        invalid_actions = None
        if self.spec.has_action_mask:
            masks = get_values((MASK_KEY,)) if self._has_mask_entry else masks
            invalid_actions = self._get_invalid_actions(masks, is_final)
        if self._image_path is None:
            return self.spec.pack_frames(ObservationParts(vector, None, invalid_actions))
        images = self._convert_images(get_values(self._image_path))
        return self.spec.pack_frames(ObservationParts(images, vector, invalid_actions))

    def _get_invalid_actions(self, masks: Any, is_final: bool) -> np.ndarray:
        spec = self.spec
        is_valid = np.array([np.concatenate(mask) if isinstance(mask, tuple) else np.ravel(mask) for mask in masks]) > 0
        if is_valid.shape[1] != spec.action_count:
            raise UserError(
                f"env.id: {MASK_KEY} has {is_valid.shape[1]} values, and the action space has "
                f"{spec.action_count} choices. To ignore it, set env.action_masks=false."
            )
        choice_counts = spec.choice_counts or (spec.action_count,)
        has_choice = np.logical_or.reduceat(is_valid, np.cumsum((0, *choice_counts[:-1])), axis=1)
        if not (is_final or has_choice.all()):
            raise UserError(f"env.id: {MASK_KEY} allows no action, and the episode is not done.")
        return ~is_valid & has_choice.repeat(choice_counts, axis=1)


def _get_entry(observation: Any, path: ObservationPath) -> Any:
    try:
        return reduce(getitem, path, observation)
    except LookupError, TypeError:
        actual = f"has {list(observation)}" if isinstance(observation, Mapping) else "is not nested"
        raise UserError(f"env.id: the observation space has {format_key(path)}, and an observation {actual}.") from None
