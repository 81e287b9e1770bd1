"""The worker of the algorithms that train on minibatches of each rollout."""

from collections.abc import Mapping

import torch
from torch import Tensor

from attnrl.algorithms.common.config import MinibatchConfig
from attnrl.algorithms.common.losses import LossTerms
from attnrl.algorithms.common.replicas import Metrics
from attnrl.algorithms.common.worker import RolloutWorker, WorkerContext
from attnrl.experience.collector import Rollout
from attnrl.networks import NetworkOutput


class MinibatchWorker[Algorithm: MinibatchConfig](RolloutWorker[Algorithm]):
    """A minibatch holds sequences of the rollout if the network is recurrent, and single steps if not."""

    def __init__(self, context: WorkerContext) -> None:
        super().__init__(context)
        self._compute_gradient = self.wrap_in_graph(self.learner.create_gradient_function(self._compute_objective))

    def collect_targets(self, env_steps: int) -> tuple[list[Rollout], dict[str, Tensor]]:
        """Collect the rollouts. Return them with the tensors [T, B, ...] that `compute_loss` needs, by name."""
        raise NotImplementedError

    def compute_loss(self, output: NetworkOutput, batch: Mapping[str, Tensor]) -> tuple[Tensor, LossTerms]:
        """Return one minibatch's loss and the terms to log. `batch` has `actions` and the targets."""
        raise NotImplementedError

    def run_iteration(self, env_steps: int) -> tuple[list[Rollout], list[Metrics]]:
        with torch.no_grad():
            rollouts, targets = self.collect_targets(env_steps)
        columns = self.concatenate_rollouts(rollouts) | targets
        length = self.algo.get_sequence_length(self.network)
        del columns["state"]
        state = torch.cat(
            [rollout.states[t] for t in range(0, self.algo.rollout_steps, length) for rollout in rollouts]
        )
        columns = {name: _split_into_sequences(column, length) for name, column in columns.items()}

        metrics = []
        for _ in range(self.algo.epochs):
            for indices in self.to_tensor(self.rng.permutation(len(state))).tensor_split(self.algo.minibatches):
                self.learner.pull_parameters()
                batch = {name: column.index_select(1, indices) for name, column in columns.items()}
                metrics.append(self.learner.apply_gradient(self._compute_gradient(state[indices], batch), env_steps))
        return rollouts, metrics

    def _compute_objective(self, state: Tensor, batch: Mapping[str, Tensor]) -> tuple[Tensor, LossTerms]:
        return self.compute_loss(self.network(batch["observations"], state, batch["episode_start"]), batch)


def _split_into_sequences(column: Tensor, length: int) -> Tensor:
    """Map [T, B, ...] to [length, B T / length, ...]."""
    return column.unflatten(0, (-1, length)).transpose(0, 1).flatten(1, 2)
