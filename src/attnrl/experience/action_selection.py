"""Action selection for B envs, with their recurrent state."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from attnrl.networks import Network, NetworkOutput
from attnrl.networks.devices import to_device

type Policy = Callable[[Tensor, Tensor, Tensor], NetworkOutput]  # the network, or a faster equivalent


class ActionSelector:
    """Actor-critics sample their policy. Q-learners are `epsilon`-greedy."""

    device_observations: Tensor  # the input of the last forward pass, on the network's device

    def __init__(
        self,
        network: Network,
        env_count: int,
        rng: np.random.Generator,
        epsilon: float = 0.0,
        policy: Policy | None = None,
    ) -> None:
        self.network = network
        self.rng = rng
        self.epsilon = epsilon
        self.policy = policy or network
        self.state = network.get_initial_state(env_count)
        self.episode_start = np.ones(env_count, bool)  # the caller sets it where an episode is done

    def compute_output(self, observations: np.ndarray) -> NetworkOutput:
        """Return the network's output for `observations` [B, ...], without advancing the recurrent state."""
        device = self.state.device
        self.device_observations = to_device(observations[None], device)
        return self.policy(self.device_observations, self.state, to_device(self.episode_start[None], device))

    def select_actions(self, observations: np.ndarray) -> tuple[np.ndarray, NetworkOutput]:
        output = self.compute_output(observations)
        self.episode_start = np.zeros_like(self.episode_start)
        if self.network.carries_state:
            self.state = output.state
        logits = output.logits.numpy(force=True)[0]
        if not self.network.outputs_q_values:
            return self.network.distribution.sample_actions(logits, self.rng), output
        is_random = self.rng.random(len(logits)) < self.epsilon
        random_actions = self.network.normalizer.spec.sample_actions(self.rng, observations)
        return np.where(is_random, random_actions, logits.argmax(1)), output

    def get_chosen_q_values(self, actions: np.ndarray, output: NetworkOutput) -> np.ndarray | None:
        if not self.network.outputs_q_values:
            return None
        return output.logits.numpy(force=True)[0, np.arange(len(actions)), actions]
