"""Evaluation episodes.

Their seeds are disjoint from those of training. On Atari without sticky actions a seed only selects the number of
no-ops, so the initial states also occur in training.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from statistics import fmean, pstdev
from typing import Any

import numpy as np
import torch

from attnrl.config.schema import Config, EvalConfig
from attnrl.envs import StepResult, VectorEnv, make_vector_env
from attnrl.errors import UserError
from attnrl.experience.action_selection import ActionSelector
from attnrl.experience.episode_statistics import Episode, EpisodeStatisticsTracker
from attnrl.networks import Network
from attnrl.networks.kernels.deferred import DeferredGradientContext
from attnrl.runtime.seeds import Stream, create_generator, draw_env_seeds, isolate_global_generators
from attnrl.storage.results import EvaluationResult

_MAX_ENV_COUNT = 10  # more would give the network larger batches, but each emulator takes time to build
_MAX_NETWORK_THREAD_COUNT = 2  # more do not speed up a batch of this size

# Returns the observations [B, ...] that the selector receives instead of the given ones.
type Intervention = Callable[[ActionSelector, np.ndarray], np.ndarray]


class _EvaluationEnv:
    """One env and its episodes. `episode_count` is fixed in advance, so that short episodes are not oversampled."""

    def __init__(self, env: VectorEnv, cfg: EvalConfig, episode_count: int) -> None:
        self.env = env
        self.episodes: list[Episode] = []
        self._cfg = cfg
        self._episode_count = episode_count
        self._tracker = EpisodeStatisticsTracker(1)
        self._step_count = 0
        self._episode_length = 0

    @property
    def is_finished(self) -> bool:
        if self._cfg.round_steps:
            return self._step_count >= self._cfg.round_steps and bool(self.episodes)
        return len(self.episodes) >= self._episode_count

    def record_step(self, step: StepResult, chosen_q_values: np.ndarray | None) -> bool:
        """Record `step`, truncate the episode at `eval.max_steps`, and return whether the episode is done."""
        if not np.isfinite(step.reward[0]):
            raise UserError(f"The evaluation has no score, because the environment's reward is {step.reward[0]}.")
        self._step_count += 1
        self._episode_length += 1
        done_episodes = self._tracker.record_step(step, chosen_q_values)
        if not done_episodes and self._episode_length >= self._cfg.max_steps:
            done_episodes = [self._tracker.end_episode(0)]
            self.env.reset()
        if done_episodes:
            self.episodes.append(done_episodes[0] | {"cut_short": not step.terminated[0]})
            self._episode_length = 0
        return bool(done_episodes)


def evaluate_network(
    network: Network,
    cfg: Config,
    thread_count: int = 1,
    intervene: Intervention | None = None,
    on_step: Callable[[], None] = lambda: None,
) -> EvaluationResult:
    """Run the episodes that `cfg.eval` and `cfg.env` specify. `on_step` may raise to abort the evaluation."""
    protocol = cfg.eval
    rng = create_generator(cfg.seed, Stream.EVALUATION, protocol.seed)
    env_count = protocol.rounds if protocol.round_steps else min(protocol.episodes, _MAX_ENV_COUNT)
    episode_counts = [len(indices) for indices in np.array_split(range(protocol.episodes), env_count)]
    spec = network.normalizer.spec
    with (
        isolate_global_generators(rng),
        ExitStack() as cleanup,
        torch.no_grad(),
        DeferredGradientContext(network).defer_gradients(),
    ):
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())  # an inline worker has its own count
        torch.set_num_threads(min(thread_count, _MAX_NETWORK_THREAD_COUNT) if spec.is_image else 1)
        seeds = draw_env_seeds(rng, env_count, for_evaluation=True)
        envs = [
            _EvaluationEnv(cleanup.enter_context(make_vector_env(cfg.env, [seed])), protocol, episode_count)
            for seed, episode_count in zip(seeds, episode_counts, strict=True)
        ]
        selector = ActionSelector(network, env_count, rng, protocol.epsilon)
        active_envs = envs
        while active_envs:
            on_step()
            observations = np.concatenate([active.env.observations for active in active_envs])
            actions, output = selector.select_actions(intervene(selector, observations) if intervene else observations)
            if not output.logits.isfinite().all():
                parts = [part for part in spec.unpack_observations(observations) if part is not None]
                is_input_finite = all(np.isfinite(part).all() for part in parts)
                source = "network's output" if is_input_finite else f"observation of {cfg.env.id}"
                raise UserError(f"The evaluation has no score, because the {source} contains NaN or infinity.")
            q_values = selector.get_chosen_q_values(actions, output)
            for env_index, step in _step_envs(active_envs, actions, thread_count):
                env_q_values = None if q_values is None else q_values[[env_index]]
                selector.episode_start[env_index] = active_envs[env_index].record_step(step, env_q_values)
            if not all(is_active := [not env.is_finished for env in active_envs]):
                active_envs = [env for env in active_envs if not env.is_finished]
                selector.state = selector.state[is_active]
                selector.episode_start = selector.episode_start[is_active]
    return _summarize_episodes([env.episodes for env in envs], cfg)


def _step_envs(envs: list[_EvaluationEnv], actions: np.ndarray, thread_count: int) -> Iterator[tuple[int, StepResult]]:
    """Yield each env's index and step result, with up to `thread_count` steps running concurrently."""
    for index in range(len(envs) + thread_count):
        if index >= thread_count:
            yield index - thread_count, envs[index - thread_count].env.receive()
        if index < len(envs):
            envs[index].env.send(actions[[index]])


def _summarize_episodes(episodes_by_env: list[list[Episode]], cfg: Config) -> EvaluationResult:
    episodes = [episode for env_episodes in episodes_by_env for episode in env_episodes]
    scores = [episode["score"] for episode in episodes]
    std = float(np.std(scores))
    if last_count := cfg.eval.std_last:
        std = fmean(
            pstdev(episode["score"] for episode in env_episodes[-last_count:]) for env_episodes in episodes_by_env
        )
    metric_names = [name for name in episodes[0] if name not in ("score", "length", "cut_short")]
    return {
        "mean": fmean(scores),
        "std": std,
        "max": max(scores),
        "scores": scores,
        "lengths": [int(episode["length"]) for episode in episodes],
        "cut_short": [bool(episode["cut_short"]) for episode in episodes],
        "means": {name: fmean(episode.get(name, 0) for episode in episodes) for name in metric_names},
        "protocol": get_protocol(cfg),
    }


def get_protocol(cfg: Config) -> dict[str, Any]:
    """Return the settings that define an evaluation's episodes."""
    protocol = asdict(cfg.eval) | {"env": asdict(cfg.env)}
    del protocol["every_steps"]
    return protocol
