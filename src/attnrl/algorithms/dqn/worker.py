"""The worker of DQN."""

from collections.abc import Mapping

import torch
from torch import Tensor

from attnrl.algorithms.common.losses import LossTerms, gather_actions
from attnrl.algorithms.common.replicas import Metrics, Replica
from attnrl.algorithms.common.schedules import interpolate_linearly
from attnrl.algorithms.common.worker import RolloutWorker, WorkerContext
from attnrl.algorithms.dqn.config import DQNConfig
from attnrl.algorithms.dqn.loss import compute_q_loss, compute_q_targets
from attnrl.algorithms.dqn.sampler import ReplayBatch, ReplaySampler
from attnrl.algorithms.dqn.target import TargetParameters
from attnrl.config.topology import is_on_gpu
from attnrl.experience.collector import Rollout, collect_rollouts
from attnrl.experience.replay.buffer import ReplayBuffer
from attnrl.networks import Network
from attnrl.runtime.seeds import Stream, create_generator


class DQNWorker(RolloutWorker[DQNConfig]):
    """Writes each environment's steps to its own stream of the replay buffer, and samples from all streams."""

    def __init__(self, context: WorkerContext, replay: ReplayBuffer, target_parameters: TargetParameters) -> None:
        super().__init__(context)
        self.replay = replay
        rng = create_generator(context.cfg.seed, Stream.REPLAY, context.launch_index)
        self.sampler = ReplaySampler(replay, self.algo, self.network.is_recurrent, rng)
        self.target = Replica(context.cfg, replay.spec, target_parameters)
        self._target_parameters = target_parameters
        self._target_version = -1
        self._compute_gradient = self.learner.create_gradient_function(self._compute_objective)
        # Each sequence length would have a graph with its own activations: over 1 GB in `experiment=chang2022`.
        if is_on_gpu(context.cfg) or not (self.algo.random_length and self.network.is_recurrent):
            self._compute_gradient = self.wrap_in_graph(self._compute_gradient)

    def run_iteration(self, env_steps: int) -> tuple[list[Rollout], list[Metrics]]:
        algo = self.algo
        epsilon = interpolate_linearly(algo.epsilon_start, algo.epsilon_end, algo.epsilon_steps, env_steps)
        rollouts = self.collect_into_replay(epsilon)
        metrics = [{"epsilon": epsilon}]
        if self.sampler.is_ready:  # updates that fall due while the buffer fills are dropped
            for syncs_target in algo.get_due_updates(env_steps, self.context.env_count * algo.rollout_steps):
                metrics.append(self._update_parameters(env_steps))
                if syncs_target:
                    self._target_parameters.copy_from(self.context.shared_parameters)
        return rollouts, metrics

    def collect_into_replay(self, epsilon: float) -> list[Rollout]:
        self.set_epsilon(epsilon)
        with torch.no_grad(), self.learner.gradient_context.defer_gradients():
            rollouts = collect_rollouts(self.collectors)
        stream_index = self.context.worker_index * self.context.env_count
        for rollout in rollouts:
            self.replay.add_rollout(rollout, stream_index)
            stream_index += len(rollout.actions[0])
        return rollouts

    def pull_parameters(self) -> None:
        """Refresh the online replica, and the target replica if it is out of date."""
        self.learner.pull_parameters()
        if (version := self._target_parameters.version) != self._target_version:
            self._target_version = version
            self.target.pull_parameters()
            self.target.gradient_context.set_deferred()

    def _update_parameters(self, env_steps: int) -> Metrics:
        batch = self.sampler.sample_batch()
        self.pull_parameters()
        terms = self._compute_gradient(self.to_tensors(batch))
        td_errors = terms.pop("td_errors")
        metrics = self.learner.apply_gradient(terms, env_steps)
        if not metrics["skipped_updates"]:
            self.sampler.update_priorities(batch, td_errors.numpy(force=True))
        return metrics

    def to_tensors(self, batch: ReplayBatch) -> dict[str, Tensor]:
        return {name: self.to_tensor(array) for name, array in batch._asdict().items() if array is not None}

    def _compute_objective(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, LossTerms]:
        q_values, targets = self.compute_q_values_and_targets(batch)
        loss, terms = compute_q_loss(q_values, targets, batch["weights"], self.algo.huber)
        return loss, terms | {"td_errors": (q_values.detach() - targets).abs()}

    def compute_q_values_and_targets(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the Q-values of the actions that were taken, and their targets, both [L, B]."""
        online = self.network
        target = self.target.network
        burn_in = self.sampler.window.burn_in
        observations, episode_start = batch["observations"], batch["episode_start"]
        state = batch["state"] if "state" in batch else online.get_initial_state(episode_start.shape[1])
        loss_rows = slice(burn_in, burn_in + len(batch["actions"]))

        def run_network(network: Network, rows: slice, state: Tensor) -> tuple[Tensor, Tensor]:
            output = network(observations[rows], state, episode_start[rows])
            return output.logits, output.state

        with torch.no_grad():
            burn_in_state = run_network(online, slice(loss_rows.start), state)[1] if burn_in else state
        q_values, end_state = run_network(online, loss_rows, burn_in_state)
        with torch.no_grad():
            # No target bootstraps from row 0, so only a recurrent network needs that row.
            start_row = 0 if online.is_recurrent else 1
            indices = batch["bootstrap_indices"][..., None].expand_as(q_values)
            next_q = run_network(target, slice(start_row, None), state)[0].gather(0, indices + burn_in - start_row)
            next_q_selector = next_q
            if self.algo.double:
                later_q_values = run_network(online, slice(loss_rows.stop, None), end_state)[0]
                next_q_selector = torch.cat([q_values, later_q_values]).gather(0, indices)
            targets = compute_q_targets(batch["rewards"], batch["discounts"], next_q, next_q_selector)
        return gather_actions(q_values, batch["actions"]), targets
