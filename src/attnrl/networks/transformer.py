"""A recurrent core that attends over the last steps of the episode."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from attnrl.networks.attention.base import Maps
from attnrl.networks.cores import RecurrentCore, apply_per_step
from attnrl.networks.kernels.deferred import Linear
from attnrl.networks.layers import NormClass, build_dense_layers, mark_orthogonal

TIME_MAP_NAME = "time"


class Transformer(RecurrentCore):
    """One pre-norm block with causal attention over a window of K steps, which ends with the current step.

    Each lag has a learned embedding that is added to the key (Shaw et al. 2018). The state is the last output, then
    for the K - 1 previous steps whether each belongs to the episode, then their keys and values.
    """

    shows_maps = True

    def __init__(
        self, input_size: int, hidden_size: int, window_size: int, head_count: int, norm_class: NormClass = nn.Identity
    ) -> None:
        super().__init__(input_size, hidden_size)
        head_size = math.ceil(hidden_size / head_count)
        self.embedding = build_dense_layers([input_size, hidden_size])
        self.attention_norm = nn.LayerNorm(hidden_size)
        self.query_key_value = mark_orthogonal(Linear(hidden_size, 3 * head_count * head_size), gain=1)
        self.lag_embeddings = nn.Parameter(torch.randn(head_count, head_size, window_size))  # oldest first
        self.attention_output = mark_orthogonal(Linear(head_count * head_size, hidden_size), gain=1)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(hidden_size),
            *build_dense_layers([hidden_size, hidden_size]),
            mark_orthogonal(Linear(hidden_size, hidden_size), gain=0.1),
        )
        self.norm = norm_class(hidden_size)
        self._cache_shape = head_count, window_size - 1, 2 * head_size
        self._state_sizes = [hidden_size, window_size - 1, math.prod(self._cache_shape)]
        self.state_size = sum(self._state_sizes)

    def forward(self, x: Tensor, state: Tensor, episode_start: Tensor, maps: Maps) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """All T steps are computed at once. The map is [T B, K]: the mean over the heads, oldest step first."""
        step_count = x.shape[0]
        head_count, head_size, _ = self.lag_embeddings.shape
        _, is_cached, cache = state.masked_fill(episode_start[0], 0).split(self._state_sizes, dim=1)

        x = self.embedding(x)
        projections = self.query_key_value(self.attention_norm(x)).float().unflatten(2, (head_count, -1))
        queries, keys_and_values = projections.permute(1, 2, 0, 3).split([head_size, 2 * head_size], dim=3)
        cache = torch.cat([cache.unflatten(1, self._cache_shape), keys_and_values], dim=2)  # [B, heads, K - 1 + T, 2 D]
        keys, values = cache.chunk(2, dim=3)

        # The cached steps belong to episode 0, or to -1 if they precede its start.
        episode_indices = episode_start.long().cumsum(0).permute(1, 2, 0).unsqueeze(3)  # [B, 1, T, 1]
        key_episode_indices = torch.cat([is_cached.long()[:, None, None] - 1, episode_indices.mT], dim=3)
        is_masked = key_episode_indices != episode_indices  # [B, 1, T, K - 1 + T]

        scores = (_extract_windows(queries @ keys.mT) + queries @ self.lag_embeddings.float()) / head_size**0.5
        if maps.is_equalized(TIME_MAP_NAME):  # before the mask, so that only the episode's own steps get weight
            scores = torch.zeros_like(scores)
        weights = scores.masked_fill(_extract_windows(is_masked), -math.inf).softmax(3)
        maps[TIME_MAP_NAME] = weights.mean(1).transpose(0, 1).flatten(0, 1)

        x = x + self.attention_output((_expand_windows(weights) @ values).permute(2, 0, 1, 3).flatten(2).to(x.dtype))
        x = x + self.feed_forward(x)

        is_expired = is_masked[:, :, -1, step_count:]  # [B, 1, K - 1]
        cache = cache[:, :, step_count:]
        if step_count > 1:  # a single step has reset the state above
            cache = cache.masked_fill(is_expired.unsqueeze(3), 0)
        state = torch.cat([x[-1].float(), (~is_expired).flatten(1).float(), cache.flatten(1)], dim=1)
        return apply_per_step(self.norm, x), state


def _extract_windows(matrix: Tensor) -> Tensor:
    """Map [..., T, K - 1 + T] to [..., T, K], where row t holds the columns t to t + K - 1."""
    step_count, column_count = matrix.shape[-2:]
    if step_count == 1:
        return matrix
    shifted_rows = F.pad(matrix.flatten(-2), (0, step_count)).unflatten(-1, (step_count, -1))
    return shifted_rows[..., : column_count - step_count + 1]


def _expand_windows(windows: Tensor) -> Tensor:
    """The inverse of `_extract_windows`, with zeros outside the windows."""
    step_count = windows.shape[-2]
    if step_count == 1:
        return windows
    return F.pad(windows, (0, step_count)).flatten(-2)[..., :-step_count].unflatten(-1, (step_count, -1))
