"""A worker's private copy of the network."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from attnrl.algorithms.common.losses import LossTerms
from attnrl.algorithms.common.optimizer import SharedParameters
from attnrl.algorithms.common.parameters import FlatParameters, get_float_buffers, split_like
from attnrl.algorithms.common.schedules import get_learning_rate, get_staleness_factor
from attnrl.config.schema import Config
from attnrl.envs import EnvSpec
from attnrl.networks.auxiliary_losses import AuxiliaryLossCollector
from attnrl.networks.build import build_network
from attnrl.networks.kernels.deferred import DeferredGradientContext
from attnrl.networks.layers import has_batch_norm, set_precision

type Metrics = dict[str, float]


class Replica:
    """A private network in the run's precision, which copies its parameters from `source`."""

    def __init__(self, cfg: Config, spec: EnvSpec, source: FlatParameters) -> None:
        self.network = build_network(cfg, spec)
        set_precision(self.network, torch.bfloat16 if cfg.precision == "bf16" else torch.float32)
        self.network.to(source.device)
        self.gradient_context = DeferredGradientContext(self.network)
        self._parameters = list(self.network.parameters())
        self._buffers = get_float_buffers(self.network)
        self._source_buffers = split_like(source.buffers, self._buffers)
        self._source_tensors = split_like(source.parameters, self._parameters) + self._source_buffers

    @torch.no_grad()
    def pull_parameters(self) -> None:
        torch._foreach_copy_([*self._parameters, *self._buffers], self._source_tensors)


class Learner(Replica):
    """A replica that also computes gradients, and applies them to the shared parameters."""

    def __init__(self, cfg: Config, spec: EnvSpec, shared_parameters: SharedParameters, worker_index: int = 0) -> None:
        super().__init__(cfg, spec, shared_parameters)
        self.gradient = torch.zeros_like(shared_parameters.parameters)
        self.auxiliary_loss_scale = 1  # the number of steps, if the algorithm's loss is a sum over time
        self._cfg = cfg
        self._shared_parameters = shared_parameters
        self._worker_index = worker_index
        pairs = zip(split_like(self.gradient, self._parameters), self._parameters, strict=True)
        self._gradient_views = [view for view, parameter in pairs if parameter.requires_grad]
        self._auxiliary_losses = AuxiliaryLossCollector(self.network)
        self._updates_buffers = has_batch_norm(self.network)
        self._update_count_at_pull = shared_parameters.update_count
        self._modules = list(self.network.modules())
        self._overrides_train = any(type(module).train is not nn.Module.train for module in self._modules)

    def pull_parameters(self) -> None:
        self._update_count_at_pull = self._shared_parameters.update_count
        super().pull_parameters()

    @contextmanager
    def use_training_mode(self) -> Iterator[None]:
        """For the forward pass that is differentiated: dropout, batch statistics and auxiliary losses are active."""
        self._set_training_mode(True)
        try:
            yield
        finally:
            self._set_training_mode(False)

    def _set_training_mode(self, is_training: bool) -> None:
        """For a small network, the recursion of `Module.train` takes as long as the forward pass."""
        if self._overrides_train:
            self.network.train(is_training)
        else:
            for module in self._modules:
                vars(module)["training"] = is_training

    def compute_gradient(self, loss: Tensor, terms: LossTerms) -> LossTerms:
        """Set `gradient` to that of `loss` plus the auxiliary losses, and return the terms to log.

        It never synchronizes with a GPU, so a CUDA graph can capture it.
        """
        for name, auxiliary_loss in self._auxiliary_losses.pop_losses().items():
            loss = loss + self.auxiliary_loss_scale * auxiliary_loss
            terms = terms | {f"loss_{name}": auxiliary_loss}
        torch._foreach_copy_(self._gradient_views, self.gradient_context.compute_gradients(loss))
        terms = terms | {"loss": loss, "gradient_norm": self.gradient.dot(self.gradient).sqrt()}
        return {name: term.detach() for name, term in terms.items()}

    def create_gradient_function(self, objective: Callable[..., tuple[Tensor, LossTerms]]) -> Callable[..., LossTerms]:
        """Return a function that calls `objective` in training mode, and passes its result to `compute_gradient`."""

        def differentiate_objective(*args: Any, **kwargs: Any) -> LossTerms:
            with self.use_training_mode(), self.gradient_context.defer_gradients():
                return self.compute_gradient(*objective(*args, **kwargs))

        return differentiate_objective

    def apply_gradient(self, terms: LossTerms, env_steps: int) -> Metrics:
        """Take one optimizer step on the shared parameters, unless the loss or the gradient is not finite."""
        metrics = {name: term.item() for name, term in terms.items()}
        norm = metrics["gradient_norm"]
        if not math.isfinite(norm + metrics["loss"]):
            return {"skipped_updates": 1}
        if (max_norm := self._cfg.algo.max_grad_norm) and norm > max_norm:
            self.gradient.mul_(max_norm / norm)
        lr = get_learning_rate(self._cfg.optimizer, env_steps)
        staleness = self._shared_parameters.update_count - self._update_count_at_pull
        if self._cfg.algo.staleness_correction:
            lr *= get_staleness_factor(staleness, env_steps)
        self._shared_parameters.apply_gradient(self.gradient, lr, self._worker_index)
        if self._updates_buffers:
            torch._foreach_copy_(self._source_buffers, self._buffers)
        return metrics | {"lr": lr, "staleness": staleness, "skipped_updates": 0}
