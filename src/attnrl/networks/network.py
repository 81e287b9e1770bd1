"""The one network pipeline: normalizer, encoder, attention, recurrent core and head."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from attnrl.envs.spec import ObservationParts
from attnrl.networks.attention.base import Attention, Maps, compute_normalized_entropy
from attnrl.networks.cores import RecurrentCore
from attnrl.networks.distributions import create_distribution
from attnrl.networks.encoders import Encoder
from attnrl.networks.heads import Head, QHead
from attnrl.networks.normalizer import Normalizer


class NetworkOutput(NamedTuple):
    logits: Tensor  # [T, B, A]: the parameters of `Network.distribution`, or Q-values
    value: Tensor  # [T, B]: the state value, or the maximum Q-value
    state: Tensor  # [B, S], after the last step
    maps: dict[str, Tensor]  # [B, ...], at the last step


class Network(nn.Module):
    def __init__(
        self, normalizer: Normalizer, encoder: Encoder, attention: Attention, core: RecurrentCore, head: Head
    ) -> None:
        super().__init__()
        self.normalizer = normalizer
        self.encoder = encoder
        self.attention = attention
        self.core = core
        self.head = head
        self.distribution = create_distribution(normalizer.spec)
        self.equalize_attention: bool | str = False  # see `Maps`
        self.uniform_map_names: tuple[str, ...] = ()  # those that `attention.equalize` makes uniform in every pass
        self.attention_entropy_weight = 0.0
        self.carries_state = True  # from one action to the next

    @property
    def device(self) -> torch.device:
        return self.normalizer.mean.device

    @property
    def outputs_q_values(self) -> bool:
        return isinstance(self.head, QHead)

    @property
    def is_recurrent(self) -> bool:
        return self.core.state_size > 0

    def get_initial_state(self, env_count: int) -> Tensor:
        return torch.zeros(env_count, self.core.state_size, device=self.device)

    def create_example_inputs(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the arguments of `forward` for one all-zero observation at the start of an episode."""
        spec = self.normalizer.spec
        observations = torch.as_tensor(np.zeros((1, 1, *spec.shape), spec.dtype), device=self.device)
        return observations, self.get_initial_state(1), torch.ones(1, 1, dtype=torch.bool, device=self.device)

    def estimate_activation_bytes(self) -> int:
        """Return what autograd retains for one step: about ten observations, the core's gates and its state."""
        spec = self.normalizer.spec
        return 10 * spec.dtype.itemsize * math.prod(spec.shape) + 16 * self.core.output_size + 4 * self.core.state_size

    def forward(self, observations: Tensor, state: Tensor, episode_start: Tensor) -> NetworkOutput:
        """Run T steps of B environments: `observations` [T, B, ...], `state` [B, S], `episode_start` [T, B]."""
        return self.forward_parts(self.normalizer.spec.unpack_observations(observations), state, episode_start)

    def forward_parts(self, parts: ObservationParts, state: Tensor, episode_start: Tensor) -> NetworkOutput:
        """Run the network on unpacked observations, each part [T, B, ...]."""
        features = self.encode_observations(parts.main)
        return self.forward_features(features, state, episode_start, parts.vector, parts.invalid_actions)

    def encode_observations(self, observations: Tensor) -> Tensor:
        """Map the main part [T, B, ...] of the observations to features [T B, ...]."""
        return self.encoder(self.normalizer(observations.flatten(0, 1)))

    def forward_features(
        self,
        features: Tensor,
        state: Tensor,
        episode_start: Tensor,
        vector: Tensor | None = None,
        invalid_actions: Tensor | None = None,
    ) -> NetworkOutput:
        """Run the layers after the encoder on `features` [T B, ...] and the observations' other parts [T, B, ...]."""
        step_count, env_count = shape = episode_start.shape
        episode_start = episode_start.unsqueeze(-1)
        if self.normalizer.vector:
            vector = self.normalizer.vector(vector)
        maps = Maps(self.equalize_attention, self.uniform_map_names)
        if self.attention.uses_hidden and step_count > 1:
            steps = []
            for t, features_t in enumerate(features.split(env_count)):
                vector_t = None if vector is None else vector[t : t + 1]
                *step, state = self._run_attention_and_core(features_t, vector_t, state, episode_start[t : t + 1], maps)
                steps.append(step)
            core_output, value = (
                None if column[0] is None else torch.cat(column) for column in zip(*steps, strict=True)
            )
        else:
            core_output, value, state = self._run_attention_and_core(features, vector, state, episode_start, maps)
        logits, value = self.head(
            core_output, value, None if invalid_actions is None else invalid_actions.flatten(0, 1)
        )
        last_maps = {name: weights.detach()[-env_count:] for name, weights in maps.items()}
        return NetworkOutput(logits.unflatten(0, shape), value.unflatten(0, shape), state, last_maps)

    def _run_attention_and_core(
        self, features: Tensor, vector: Tensor | None, state: Tensor, episode_start: Tensor, maps: Maps
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        hidden = features.new_empty(features.shape[0], 0)
        if self.attention.uses_hidden:
            hidden = self.core.get_hidden_state(state).masked_fill(episode_start[0], 0).to(features.dtype)
        attended, value = self.attention(features, hidden, maps)
        core_input = attended.unflatten(0, episode_start.shape[:2])
        if vector is not None:
            core_input = torch.cat([core_input, vector.to(core_input.dtype)], dim=2)
        core_output, state = self.core(core_input, state, episode_start, *([maps] if self.core.shows_maps else []))
        if self.attention_entropy_weight and maps and self.attention.is_differentiated:
            entropies = torch.stack([compute_normalized_entropy(weights) for weights in maps.values()])
            self.attention.add_loss("attention_entropy", -self.attention_entropy_weight * entropies)
        return core_output.flatten(0, 1), value if value is None else value.float(), state
