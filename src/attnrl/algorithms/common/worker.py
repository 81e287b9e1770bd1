"""The base class of all workers. It runs inline or in a supervised process, and does not import Lightning."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import cast

import numpy as np
import torch
from torch import Tensor

from attnrl.algorithms.common.optimizer import SharedParameters
from attnrl.algorithms.common.replicas import Learner, Metrics
from attnrl.config.algorithm import AlgorithmConfig
from attnrl.config.schema import BUILT_IN_CORES, Config
from attnrl.config.topology import is_on_gpu
from attnrl.envs import EnvSpec, make_vector_env
from attnrl.experience.action_selection import ActionSelector
from attnrl.experience.collector import Rollout, RolloutCollector, collect_rollouts
from attnrl.experience.episode_statistics import Episode
from attnrl.experience.returns import compute_lambda_returns
from attnrl.networks import NetworkOutput
from attnrl.networks.attention.base import compute_normalized_entropy
from attnrl.networks.devices import to_device, use_reproducible_kernels
from attnrl.networks.graphs import CpuGraphFunction, CudaGraphFunction
from attnrl.runtime.hardware import retain_freed_memory
from attnrl.runtime.seeds import Stream, create_generator, draw_env_seeds, seed_global_generators


@dataclass
class RolloutResult:
    """The episodes that ended in one rollout, and the metrics of its updates."""

    episodes: list[Episode]
    metrics: list[Metrics] = field(default_factory=list)
    env_steps: int = 0  # of the whole run, including this rollout
    seconds: float = 0.0  # of training, when the rollout was counted


@dataclass(kw_only=True)
class WorkerContext:
    """What a worker is constructed from. It must be picklable."""

    cfg: Config
    shared_parameters: SharedParameters
    env_count: int
    thread_count: int = 1
    worker_index: int = 0
    launch_index: int = 0  # counts every worker start of the run, so that no two workers share their seeds


class RolloutWorker[Algorithm: AlgorithmConfig]:
    """Collects one rollout per task, and learns from it in `run_iteration`.

    On a GPU it has two collectors, so that one steps its environments while the other runs the network.
    """

    def __init__(self, context: WorkerContext) -> None:
        cfg = context.cfg
        self.context = context
        self.algo = cast(Algorithm, cfg.algo)
        retain_freed_memory()
        if is_on_gpu(cfg):
            use_reproducible_kernels()
        self.rng = create_generator(cfg.seed, Stream.TRAINING, context.launch_index)
        torch.manual_seed(self.rng.integers(2**63))
        seed_global_generators(self.rng)
        collector_count = min(2 if is_on_gpu(cfg) else 1, context.env_count)
        seed_groups = np.array_split(draw_env_seeds(self.rng, context.env_count), collector_count)
        vector_envs = [make_vector_env(cfg.env, seeds.tolist(), context.thread_count) for seeds in seed_groups]
        spec = vector_envs[0].spec
        torch.set_num_threads(1 if _has_small_inputs(spec) or is_on_gpu(cfg) else context.thread_count)
        self._uses_cpu_graphs = uses_cpu_graphs(cfg, spec)
        self.learner = Learner(cfg, spec, context.shared_parameters, context.worker_index)
        self.network = self.learner.network
        self._network_graph = self.wrap_in_graph(self.network)
        self.collectors = [
            RolloutCollector(
                envs, ActionSelector(self.network, len(envs.observations), self.rng, policy=self._run_policy), cfg.algo
            )
            for envs in vector_envs
        ]

    def __call__(self, env_steps: int) -> RolloutResult:
        """Run one task. `env_steps` is the number of steps that were dispatched before it."""
        self.learner.pull_parameters()
        rollouts, metrics = self.run_iteration(env_steps)
        if maps := rollouts[0].outputs[-1].maps:
            entropies = {f"attention_entropy_{name}": compute_normalized_entropy(maps[name]).item() for name in maps}
            metrics.append({"attention_entropy": fmean(entropies.values())} | entropies)
        return RolloutResult([episode for rollout in rollouts for episode in rollout.episodes], metrics)

    def run_iteration(self, env_steps: int) -> tuple[list[Rollout], list[Metrics]]:
        """Collect one rollout with each collector and learn from them. Return them with the metrics to log."""
        raise NotImplementedError

    def close(self) -> None:
        for collector in self.collectors:
            collector.envs.close()

    def wrap_in_graph[Result](self, function: Callable[..., Result]) -> Callable[..., Result]:
        """Return `function` as a `GraphFunction` if the run uses graphs, or else unchanged."""
        cfg = self.context.cfg
        if self._uses_cpu_graphs:
            return CpuGraphFunction(function)
        return CudaGraphFunction(function) if is_on_gpu(cfg) and cfg.trainer.cuda_graphs else function

    def _run_policy(self, *inputs: Tensor) -> NetworkOutput:
        """Autograd cannot differentiate the replay of a graph."""
        return (self.network if torch.is_grad_enabled() else self._network_graph)(*inputs)

    def to_tensor(self, array: np.ndarray | list[np.ndarray]) -> Tensor:
        return to_device(np.asarray(array), self.network.device)

    def set_epsilon(self, epsilon: float) -> None:
        """Set the probability of a random action, for a network that outputs Q-values."""
        for collector in self.collectors:
            collector.action_selector.epsilon = epsilon

    def collect_rollouts_with_returns(self, lambda_: float) -> tuple[list[Rollout], Tensor]:
        """Return one rollout of each collector, and the λ-returns [T, B] of all environments."""
        with self.learner.gradient_context.defer_gradients():
            rollouts = collect_rollouts(self.collectors)
            returns = [
                compute_lambda_returns(
                    rollout.rewards,
                    rollout.discounts,
                    rollout.truncated,
                    collector.compute_next_values(rollout),
                    lambda_,
                )
                for collector, rollout in zip(self.collectors, rollouts, strict=True)
            ]
        return rollouts, self.to_tensor(np.concatenate(returns, axis=1))

    def concatenate_rollouts(self, rollouts: list[Rollout]) -> dict[str, Tensor]:
        """Return the network's inputs and the actions [T, B, ...], and the initial `state` [B, S]."""
        return {
            "observations": torch.cat([torch.cat(rollout.device_observations) for rollout in rollouts], dim=1),
            "state": torch.cat([rollout.states[0] for rollout in rollouts]),
            "episode_start": self.to_tensor(np.concatenate([rollout.episode_start for rollout in rollouts], axis=1)),
            "actions": self.to_tensor(np.concatenate([rollout.actions for rollout in rollouts], axis=1)),
        }


def uses_cpu_graphs(cfg: Config, spec: EnvSpec) -> bool:
    """A user's class runs eagerly, because its Python may do something else at each call."""
    targets = cfg.model._target_, cfg.attention._target_
    is_built_in = all(str(target).startswith("attnrl.") for target in targets) and cfg.model.memory in BUILT_IN_CORES
    return is_built_in and not cfg.algo._target_ and _has_small_inputs(spec) and not is_on_gpu(cfg)


def _has_small_inputs(spec: EnvSpec) -> bool:
    """Such a network's time is mostly the overhead of its operations, which threads do not reduce."""
    return spec.is_grid or not spec.is_image
