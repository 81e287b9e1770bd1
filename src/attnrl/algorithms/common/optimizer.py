"""Any PyTorch optimizer, applied to the flat parameters from several processes."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn, optim

from attnrl.algorithms.common.muon import Muon
from attnrl.algorithms.common.parameters import FlatParameters, split_like
from attnrl.config.schema import OptimizerConfig
from attnrl.errors import UserError
from attnrl.runtime.user_modules import import_subclass

_BUILT_IN_CLASSES: dict[str, type[optim.Optimizer]] = {
    "adam": optim.Adam,
    "adamw": optim.AdamW,
    "muon": Muon,
    "rmsprop": optim.RMSprop,
}
# These update each element on its own and keep no scalar state, so one call serves all parameters.
_ELEMENTWISE_CLASSES = optim.Adam, optim.AdamW, optim.RMSprop, optim.RAdam, optim.SGD
# Constructor parameters that share the name of an `optimizer.*` key, but not its meaning.
_CONFLICTING_PARAMETER_NAMES: dict[type, str] = {optim.ASGD: "alpha", optim.Adafactor: "eps", optim.Muon: "eps"}
_INITIAL_SCALARS = {"step": 0, "mu_product": 1}  # the state that even a zero gradient advances


@dataclass
class _Segment:
    """A range of the flat parameters that the optimizer treats as one tensor."""

    optimizer_class: type[optim.Optimizer]
    span: slice
    tensor: Tensor
    templates: dict[str, Tensor]  # the shape and strides of each network parameter in the range, by name


class SharedParameters(FlatParameters):
    """The parameters that are trained, with their optimizer.

    Workers update them without locks (Hogwild). Each worker has its own update counter, so that the
    optimizer's step count is exact.
    """

    def __init__(self, network: nn.Module, cfg: OptimizerConfig, worker_count: int, device: str = "cpu") -> None:
        super().__init__(network, device)
        self.update_counts = torch.zeros(worker_count, dtype=torch.int64)
        optimizer_class = _get_optimizer_class(cfg)
        self._segments = _split_into_segments(self.parameters, network, optimizer_class)
        try:
            self.optimizers = _create_optimizers(self._segments, cfg)
            self._allocate_state()
        except (TypeError, ValueError, RuntimeError) as error:
            raise UserError(
                f"{optimizer_class.__name__} cannot take a step from a dense gradient alone, "
                f"with optimizer.options={cfg.options}: {error}"
            ) from None

    @property
    def update_count(self) -> int:
        return int(self.update_counts.sum())

    def share_memory(self) -> None:
        super().share_memory()
        self.update_counts.share_memory_()
        for _, _, tensor in self._get_state_tensors():
            tensor.share_memory_()

    def apply_gradient(self, gradient: Tensor, lr: float, worker_index: int) -> None:
        """Take one optimizer step with the flat `gradient`."""
        update_count = self.update_count
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = lr
            for state in optimizer.state.values():
                if "step" in state:  # a private copy, which the optimizer increments
                    state["step"] = state["step"] * 0 + update_count
        self._step_optimizers(gradient)
        self.update_counts[worker_index] += 1

    def get_optimizer_state(self) -> dict[str, Any]:
        """Return the state by parameter name, so that a checkpoint does not depend on the flat layout."""
        moments: dict[str, dict[str, Tensor]] = {}
        for state_name, parameter_name, tensor in self._get_state_tensors():
            moments.setdefault(state_name, {})[parameter_name] = tensor.to("cpu", copy=True)
        return {"updates": self.update_count, "moments": moments}

    def load_optimizer_state(self, state: dict[str, Any]) -> None:
        """Copy `state` in place: `Optimizer.load_state_dict` would replace the shared tensors with private ones."""
        self.update_counts.zero_()[0] = state["updates"]
        for state_name, parameter_name, tensor in self._get_state_tensors():
            tensor.copy_(state["moments"][state_name][parameter_name])

    def _step_optimizers(self, gradient: Tensor) -> None:
        for segment in self._segments:
            segment.tensor.grad = gradient[segment.span].view_as(segment.tensor)
        for optimizer in self.optimizers:
            # No CUDA graph captures this step, and under Lightning the check for one would load NVML at each call.
            vars(optimizer)["_accelerator_graph_capture_health_check"] = lambda: None
            optimizer.step()

    def _allocate_state(self) -> None:
        """An optimizer allocates its state in its first step, so take one without a gradient or a weight decay."""
        values = self.parameters.clone()
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups if "weight_decay" in group]
        weight_decays = [group["weight_decay"] for group in groups]
        for group in groups:
            group["weight_decay"] = 0.0
        self._step_optimizers(torch.zeros_like(values))
        self.parameters.copy_(values)
        for group, weight_decay in zip(groups, weight_decays, strict=True):
            group["weight_decay"] = weight_decay
        for optimizer in self.optimizers:
            optimizer.zero_grad()
            for state in optimizer.state.values():
                state |= {name: state[name] * 0 + value for name, value in _INITIAL_SCALARS.items() if name in state}

    def _get_state_tensors(self) -> Iterator[tuple[str, str, Tensor]]:
        """Yield the state's name, the parameter's name and a view of that state, except for the step counts."""
        states = {tensor: state for optimizer in self.optimizers for tensor, state in optimizer.state.items()}
        for segment in self._segments:
            for state_name, value in states.get(segment.tensor, {}).items():
                if state_name != "step" and isinstance(value, Tensor):
                    is_elementwise = value.shape == segment.tensor.shape
                    views = split_like(value.view(-1), segment.templates.values()) if is_elementwise else [value]
                    for parameter_name, view in zip(segment.templates, views, strict=True):
                        yield state_name, parameter_name, view


def validate_optimizer(cfg: OptimizerConfig) -> None:
    """Raise a `UserError` if the optimizer that `cfg` describes cannot be used."""
    if len(cfg.betas) != 2:
        raise UserError("optimizer.betas must be two numbers, such as [0.9,0.99].")
    if cfg.schedule in ("cosine", "exponential") and cfg.decay_steps is None:
        raise UserError(f"optimizer.schedule={cfg.schedule} needs a horizon. Set optimizer.decay_steps.")
    _get_optimizer_class(cfg)
    if cfg._target_ or cfg.options:  # constructing any optimizer costs a slow import
        SharedParameters(nn.Linear(2, 2), cfg, worker_count=1)


def _get_optimizer_class(cfg: OptimizerConfig) -> type[optim.Optimizer]:
    if cfg._target_:
        return import_subclass("optimizer._target_", cfg._target_, optim.Optimizer)
    if cfg.name not in _BUILT_IN_CLASSES:
        raise UserError(
            f"optimizer.name={cfg.name} is unknown. Choose {', '.join(_BUILT_IN_CLASSES)}, or set optimizer._target_."
        )
    return _BUILT_IN_CLASSES[cfg.name]


def _select_optimizer_class(
    configured_class: type[optim.Optimizer], name: str, parameter: Tensor
) -> type[optim.Optimizer] | None:
    """Return the class that updates `parameter`, or None if it is frozen.

    Muon is defined for matrices only, and its authors use AdamW for the other parameters. The built-in one also leaves
    the dense layers to AdamW, since orthogonalizing those takes longer than a rollout.
    """
    if not parameter.requires_grad:
        return None
    if configured_class is Muon:
        return Muon if name.startswith("encoder.") and parameter.ndim == 4 else optim.AdamW
    return optim.AdamW if issubclass(configured_class, optim.Muon) and parameter.ndim < 2 else configured_class


def _split_into_segments(flat: Tensor, network: nn.Module, configured_class: type[optim.Optimizer]) -> list[_Segment]:
    """Return one segment for each trainable parameter, or for consecutive ones if their optimizer is elementwise.

    A parameter with more than two axes is a matrix with one row for each output channel.
    """
    segments = []
    offset = 0
    named_parameters = network.named_parameters()
    for optimizer_class, items in groupby(
        named_parameters, lambda item: _select_optimizer_class(configured_class, *item)
    ):
        templates = {name: torch.empty_like(parameter, device="meta") for name, parameter in items}
        is_elementwise = optimizer_class in _ELEMENTWISE_CLASSES
        for group in [templates] if is_elementwise else [{name: templates[name]} for name in templates]:
            first, *_ = group.values()
            span = slice(offset, offset := offset + sum(template.numel() for template in group.values()))
            tensor = flat[span] if is_elementwise or first.ndim < 2 else flat[span].view(len(first), -1)
            if optimizer_class:
                segments.append(_Segment(optimizer_class, span, tensor, group))
    return segments


def _create_optimizers(segments: list[_Segment], cfg: OptimizerConfig) -> list[optim.Optimizer]:
    tensors_by_class: dict[type[optim.Optimizer], list[Tensor]] = {}
    for segment in segments:
        tensors_by_class.setdefault(segment.optimizer_class, []).append(segment.tensor)
    configured_class = _get_optimizer_class(cfg)
    options_class = optim.AdamW if configured_class is Muon else configured_class  # `Muon` has keys of its own
    return [
        _create_optimizer(optimizer_class, tensors, cfg, cfg.options if optimizer_class is options_class else {})
        for optimizer_class, tensors in tensors_by_class.items()
    ]


def _create_optimizer(
    optimizer_class: type[optim.Optimizer], tensors: list[Tensor], cfg: OptimizerConfig, options: dict[str, Any]
) -> optim.Optimizer:
    values = {
        "lr": cfg.lr,
        "eps": cfg.eps,
        "betas": tuple(cfg.betas),
        "alpha": cfg.alpha,
        "weight_decay": cfg.weight_decay,
    }
    if optimizer_class in (optim.Adam, optim.AdamW):
        values["fused"] = True
    if optimizer_class is Muon:
        values |= {"scale": cfg.muon_scale, "momentum": cfg.muon_momentum}
    if "lr" in options:
        raise UserError("optimizer.options.lr would be overwritten by the schedule. Set optimizer.lr.")
    names = inspect.signature(optimizer_class).parameters.keys() - {_CONFLICTING_PARAMETER_NAMES.get(optimizer_class)}
    arguments: dict[str, Any] = {name: value for name, value in values.items() if name in names} | options
    return optimizer_class(tensors, **arguments)
