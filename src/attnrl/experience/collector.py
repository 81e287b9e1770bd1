"""T steps in B environments: the one loop that collects experience for every algorithm."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from attnrl.config.algorithm import AlgorithmConfig
from attnrl.envs import StepResult, VectorEnv
from attnrl.experience.action_selection import ActionSelector
from attnrl.experience.episode_statistics import Episode, EpisodeStatisticsTracker
from attnrl.networks import NetworkOutput


@dataclass
class Rollout:
    """Lists over time of [B, ...] entries. If gradients were enabled, `outputs` hold the autograd graph."""

    cfg: AlgorithmConfig
    observations: list[np.ndarray] = field(default_factory=list)
    device_observations: list[Tensor] = field(default_factory=list)  # on the network's device, [1, B, ...]
    episode_start: list[np.ndarray] = field(default_factory=list)
    states: list[Tensor] = field(default_factory=list)  # the recurrent state before each step
    actions: list[np.ndarray] = field(default_factory=list)
    outputs: list[NetworkOutput] = field(default_factory=list)
    steps: list[StepResult] = field(default_factory=list)
    episodes: list[Episode] = field(default_factory=list)  # those that ended, in no relation to the time axis

    @property
    def rewards(self) -> np.ndarray:
        """[T, B], clipped and scaled for learning."""
        rewards = np.array([step.reward for step in self.steps], np.float32)
        return (rewards.clip(-1, 1) if self.cfg.clip_rewards else rewards) * (self.cfg.reward_scale or 1)

    @property
    def discounts(self) -> np.ndarray:
        """[T, B]: γ, or 0 where the return ends. A truncation does not end it."""
        ends_return = [step.terminated | (step.life_lost & self.cfg.life_loss_ends_return) for step in self.steps]
        return np.where(ends_return, np.float32(0), np.float32(self.cfg.gamma))

    @property
    def truncated(self) -> np.ndarray:
        return np.array([step.truncated for step in self.steps])

    @property
    def logits(self) -> Tensor:
        return torch.cat([output.logits for output in self.outputs])

    @property
    def values(self) -> Tensor:
        return torch.cat([output.value for output in self.outputs])


class RolloutCollector:
    def __init__(self, envs: VectorEnv, action_selector: ActionSelector, cfg: AlgorithmConfig) -> None:
        self.envs = envs
        self.action_selector = action_selector
        self.cfg = cfg
        self._statistics = EpisodeStatisticsTracker(len(envs.observations))

    def start_step(self, rollout: Rollout) -> None:
        """Select the actions, and send them to the environments."""
        selector = self.action_selector
        rollout.observations.append(self.envs.observations)
        rollout.episode_start.append(selector.episode_start)
        rollout.states.append(selector.state.detach())
        actions, output = selector.select_actions(self.envs.observations)
        self.envs.send(actions)
        rollout.device_observations.append(selector.device_observations)
        rollout.actions.append(actions)
        rollout.outputs.append(output)

    def finish_step(self, rollout: Rollout) -> None:
        """Wait for the environments, and record the result."""
        step = self.envs.receive()
        self.action_selector.episode_start = step.ended
        rollout.steps.append(step)
        q_values = self.action_selector.get_chosen_q_values(rollout.actions[-1], rollout.outputs[-1])
        rollout.episodes += self._statistics.record_step(step, q_values)

    @torch.no_grad()
    def compute_next_values(self, rollout: Rollout) -> np.ndarray:
        """Return the value [T, B] of the observation after each step of `rollout`, which must be the latest."""
        selector = self.action_selector
        values = torch.cat([rollout.values[1:], selector.compute_output(self.envs.observations).value])
        for t, (step, output) in enumerate(zip(rollout.steps, rollout.outputs, strict=True)):
            if final_observations := step.final_observations:
                env_indices = list(final_observations)
                observations = torch.as_tensor(np.stack(list(final_observations.values()))[None], device=values.device)
                episode_start = torch.zeros(1, len(env_indices), dtype=torch.bool, device=values.device)
                final_output = selector.network(observations, output.state[env_indices], episode_start)
                values[t, env_indices] = final_output.value[0]
        return values.numpy(force=True)


def collect_rollouts(collectors: list[RolloutCollector]) -> list[Rollout]:
    """Return one rollout of each collector. While one selects its actions, the others' environments step."""
    pairs = [(collector, Rollout(collector.cfg)) for collector in collectors]
    for t in range(collectors[0].cfg.rollout_steps):
        for collector, rollout in pairs:
            if t:
                collector.finish_step(rollout)
            collector.start_step(rollout)
    for collector, rollout in pairs:
        collector.finish_step(rollout)
        collector.action_selector.state = collector.action_selector.state.detach()
    return [rollout for _, rollout in pairs]
