"""The CPU's counterpart of a CUDA graph."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten

_DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# For frequent operators without a kernel that writes into a given tensor.
_OUT_EQUIVALENTS: dict[OpOverload, Callable[..., Callable[[], object]]] = {
    aten.clone.default: lambda out, x: partial(out.copy_, x),
    aten._to_copy.default: lambda out, x: partial(out.copy_, x),
    aten.relu.default: lambda out, x: partial(torch.clamp_min, x, 0, out=out),
    aten.div.Scalar: lambda out, x, divisor: partial(torch.div, x, divisor, out=out),
    aten.mul.Scalar: lambda out, x, factor: partial(torch.mul, x, factor, out=out),
    aten.masked_fill.Scalar: lambda out, x, mask, value: partial(torch.where, mask, x.new_full((), value), x, out=out),
}


@dataclass(eq=False)
class _Allocation:
    """The memory of an operation's result. It has no `storage` during the capture, so that Python can free that."""

    byte_count: int
    storage: UntypedStorage | None = None


@dataclass
class _View:
    """A recorded tensor in an `_Allocation`."""

    allocation: _Allocation
    dtype: torch.dtype
    geometry: tuple[Any, ...]  # the storage offset, the shape and the strides

    def to_tensor(self) -> Tensor:
        assert self.allocation.storage is not None
        return torch.empty(0, dtype=self.dtype).set_(self.allocation.storage, *self.geometry)


class _Operation(NamedTuple):
    operator: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


def capture_cpu_graph[Result](function: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
    """Call `function`. Return a function that repeats its operations on the same inputs, and the result of both.

    Views of fixed memory stay valid, so they are not repeated, and neither are most allocations.
    """
    with _OperationRecorder() as recorder:
        result = function()
    for storage, allocation in recorder.allocations.items():  # those that are still referenced, as by `result`
        allocation.storage = storage
    _assign_storages(recorder.operations)
    calls = [_bind_call(tree_map_only(_View, _View.to_tensor, operation)) for operation in recorder.operations]

    @torch.inference_mode()
    def replay() -> None:
        for call in calls:
            call()

    return replay, result


class _OperationRecorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[_Operation] = []
        self.allocations: WeakKeyDictionary[UntypedStorage, _Allocation] = WeakKeyDictionary()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the base class would import the compiler

    def __torch_dispatch__(
        self, operator: OpOverload, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if _DATA_DEPENDENT_TAGS.intersection(operator.tags) or operator is aten.lift_fresh.default:
            raise RuntimeError(f"{operator} exchanges values with Python, which a graph cannot repeat.")
        result = operator(*args, **(kwargs or {}))
        is_view = operator.is_view or operator is aten._unsafe_view.default or torch.Tag.inplace_view in operator.tags
        if not is_view and not (isinstance(result, Tensor) and result.numel() == 0):
            for storage in _get_storages(result) - _get_storages((args, kwargs)):
                self.allocations[storage] = _Allocation(storage.nbytes())
            operation = _Operation(operator, args, kwargs or {}, result)
            self.operations.append(tree_map_only(Tensor, self._record_tensor, operation))
        return result

    def _record_tensor(self, tensor: Tensor) -> _View | Tensor:
        """The result keeps its shape if a later operation changes that of `tensor` in place."""
        if allocation := self.allocations.get(tensor.untyped_storage()):
            return _View(allocation, tensor.dtype, (tensor.storage_offset(), tensor.shape, tensor.stride()))
        return aten.alias(tensor)


def _get_storages(values: Any) -> set[UntypedStorage]:
    return {leaf.untyped_storage() for leaf in tree_leaves(values) if isinstance(leaf, Tensor)}


def _get_views(operation: _Operation) -> list[_View]:
    return [leaf for leaf in tree_leaves(operation) if isinstance(leaf, _View)]


def _assign_storages(operations: list[_Operation]) -> None:
    """Give each allocation without a storage one that is past its last use, and so is still in the CPU cache."""
    uses = [
        [view.allocation for view in _get_views(operation) if view.allocation.storage is None]
        for operation in operations
    ]
    last_use_indices = {allocation: index for index, allocations in enumerate(uses) for allocation in allocations}
    free_storages: dict[int, list[UntypedStorage | None]] = defaultdict(list)  # by size
    for index, allocations in enumerate(uses):
        for allocation in allocations:
            if allocation.storage is None:
                candidates = free_storages[allocation.byte_count]
                allocation.storage = candidates.pop() if candidates else UntypedStorage(allocation.byte_count)
        for allocation in dict.fromkeys(allocations):
            if last_use_indices[allocation] == index:
                free_storages[allocation.byte_count].append(allocation.storage)


def _bind_call(operation: _Operation) -> Callable[[], object]:
    """Return a function that repeats `operation`, and writes into the tensors of its result."""
    operator, args, kwargs, result = operation
    outputs = tree_leaves(result)
    if all(output.alias_info for output in operator._schema.returns):  # it writes into its arguments
        return partial(operator.op, *args, **kwargs)
    if operator in _OUT_EQUIVALENTS:
        return _OUT_EQUIVALENTS[operator](result, *args)
    if out_operator := _find_out_operator(operator):
        names = [argument.name for argument in out_operator._schema.arguments if argument.is_out]
        return partial(out_operator.op, *args, **kwargs, **dict(zip(names, outputs, strict=True)))

    def run_and_copy() -> None:
        actual = operator.op(*args, **kwargs)
        for output, value in zip(outputs, [actual] if isinstance(actual, Tensor) else actual, strict=True):
            if output is not None:
                output.copy_(value)

    return run_and_copy


@cache
def _find_out_operator(operator: OpOverload) -> OpOverload | None:
    """Return the overload with the same arguments that has a kernel to write into given tensors, if there is one."""

    def get_signature(overload: OpOverload) -> list[tuple[str, str]]:
        return [(argument.name, str(argument.type)) for argument in overload._schema.arguments if not argument.is_out]

    for name in operator.overloadpacket.overloads():
        overload = getattr(operator.overloadpacket, name)
        is_out_kernel = overload._schema.is_mutable and torch.Tag.generated not in overload.tags
        if is_out_kernel and get_signature(overload) == get_signature(operator):
            return overload
    return None
