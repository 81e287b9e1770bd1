"""The observations and actions of a vector env, as the network sees them."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

type ActionKind = Literal["discrete", "multi_discrete", "continuous"]


class ObservationParts(NamedTuple):
    """NumPy arrays or tensors, with any leading axes."""

    main: Any  # [..., *input_shape], for the encoder
    vector: Any = None  # float32 [..., frame_stack vector_size]: the entries beside an image
    invalid_actions: Any = None  # bool [..., action_count], of the newest frame


@dataclass(frozen=True)
class EnvSpec:
    """An observation is always one array, so that rollouts, replay and CUDA graphs do not depend on its structure.

    If it has parts beside `main`, each frame is packed: its flattened parts are concatenated, as `dtype`. The mask
    is stored as the invalid actions, so that zero padding allows all of them.
    """

    frame_shape: tuple[int, ...]  # of the main part: [C, H, W] for images, [D] for vectors
    frame_stack: int
    action_names: tuple[str, ...]  # of the discrete actions, or else of an action's dimensions
    visible_rows: tuple[float, float] = (0.0, 1.0)  # a frame's top and bottom, as fractions of the screen height
    has_float_pixels: bool = False
    image_layout: str | None = None  # `env.image_layout`, resolved
    is_grid: bool = False  # a small symbolic image, which keeps its size
    vector_size: int = 0
    vector_entries: tuple[tuple[str, int], ...] = ()  # the key and size of each entry that is flattened, in order
    observation_keys: tuple[str, ...] | None = None  # `env.observation_keys`, resolved
    unusable_entries: tuple[str, ...] = ()  # those that are omitted, such as text
    has_action_mask: bool = False
    action_kind: ActionKind = "discrete"
    choice_counts: tuple[int, ...] = ()  # of each dimension of a multi-discrete action
    action_bounds: tuple[tuple[float, float], ...] = ()  # of each dimension of a continuous action, in the env's units
    action_space: Any = field(default=None, compare=False, repr=False)  # Gymnasium's; None on Atari

    @property
    def is_image(self) -> bool:
        return len(self.frame_shape) == 3

    @property
    def is_packed(self) -> bool:
        return bool(self.vector_size) or self.has_action_mask

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of the encoder's input: the main part's frames, concatenated along axis 0."""
        return (self.frame_stack * self.frame_shape[0], *self.frame_shape[1:])

    @property
    def packed_frame_shape(self) -> tuple[int, ...]:
        """Of one frame with all its parts."""
        return (sum(self._get_part_sizes()),) if self.is_packed else self.frame_shape

    @property
    def shape(self) -> tuple[int, ...]:
        """Of an observation: frames concatenated along axis 0, oldest first, with zeros before the episode's start."""
        first_size, *other_sizes = self.packed_frame_shape
        return (self.frame_stack * first_size, *other_sizes)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.is_image and not self.has_float_pixels else np.float32)

    @property
    def action_count(self) -> int:
        """The number of discrete actions, of choices in all dimensions, or of continuous dimensions."""
        return sum(self.choice_counts) or len(self.action_names)

    def describe_observation(self) -> str:
        kind = "images (channels, height, width)" if self.is_image else "vectors"
        description = f"{self.dtype} {kind} of shape {list(self.input_shape)}"
        return f"{description} with {self.vector_size} other values" if self.vector_size else description

    def pack_frames(self, parts: ObservationParts) -> np.ndarray:
        """Return single frames [B, *packed_frame_shape]."""
        if not self.is_packed:
            return parts.main
        columns = [parts.main.reshape(len(parts.main), -1)]
        if self.vector_size:
            columns.append(parts.vector.view(self.dtype))
        if self.has_action_mask:
            columns.append(parts.invalid_actions)
        return np.concatenate(columns, axis=1, dtype=self.dtype)

    def unpack_frames(self, frames: Any) -> ObservationParts:
        """The inverse of `pack_frames`."""
        return replace(self, frame_stack=1).unpack_observations(frames)

    def unpack_observations(self, observations: Any) -> ObservationParts:
        """Split `observations` [..., *shape], a NumPy array or a tensor."""
        if not self.is_packed:
            return ObservationParts(observations)
        batch_shape = observations.shape[:-1]
        frames = observations.reshape(*batch_shape, self.frame_stack, -1)
        main_size, vector_size, mask_size = self._get_part_sizes()
        vector = frames[..., main_size : main_size + vector_size].reshape(*batch_shape, self.frame_stack * vector_size)
        return ObservationParts(
            frames[..., :main_size].reshape(*batch_shape, *self.input_shape),
            _view_as_float32(vector) if vector_size else None,
            frames[..., -1, -mask_size:] != 0 if mask_size else None,
        )

    def replace_main(self, observations: Any, main: Any) -> Any:
        """Return `observations` [..., *shape] with another `main` part, which is cast to `dtype` if they are packed."""
        if not self.is_packed:
            return main
        batch_shape = observations.shape[:-1]
        frames = _copy_array(observations).reshape(*batch_shape, self.frame_stack, -1)
        frames[..., : math.prod(self.frame_shape)] = main.reshape(*batch_shape, self.frame_stack, -1)
        return frames.reshape(observations.shape)

    def sample_actions(self, rng: np.random.Generator, observations: np.ndarray) -> np.ndarray:
        """Return a uniformly random valid action for each of `observations` [B, ...]."""
        env_count = len(observations)
        if self.action_kind == "continuous":
            return rng.uniform(-1, 1, (env_count, self.action_count)).astype(np.float32)
        if self.action_kind == "discrete" and not self.has_action_mask:
            return rng.integers(self.action_count, size=env_count)
        scores = rng.random((env_count, self.action_count))
        if self.has_action_mask:
            scores -= self.unpack_observations(observations).invalid_actions
        return self.select_best_actions(scores)

    def select_best_actions(self, scores: np.ndarray) -> np.ndarray:
        """Return the discrete actions [B], or the multi-discrete ones [B, K], with the highest `scores` [B, A]."""
        if self.action_kind == "discrete":
            return scores.argmax(1)
        return np.stack([group.argmax(1) for group in np.split(scores, np.cumsum(self.choice_counts)[:-1], 1)], 1)

    def _get_part_sizes(self) -> tuple[int, int, int]:
        """Return the elements of `dtype` that each part occupies in a packed frame."""
        vector_size = self.vector_size * np.dtype(np.float32).itemsize // self.dtype.itemsize
        return math.prod(self.frame_shape), vector_size, self.action_count if self.has_action_mask else 0


def _copy_array(array: Any) -> Any:
    return array.copy() if isinstance(array, np.ndarray) else array.flatten().clone().view(array.shape)


def _view_as_float32(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array.copy().view(np.float32)
    import torch  # this package does not otherwise need it

    return _copy_array(array).view(torch.float32)  # the copy is aligned
