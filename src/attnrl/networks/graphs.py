"""Functions of tensors that are captured once and then replayed, without their Python and without autograd."""

import gc
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_map_only

from attnrl.errors import UserError
from attnrl.networks.kernels.cpu_graph import capture_cpu_graph

_WARMUP_CALL_COUNT = 3  # CUDA libraries allocate and choose their kernels in the first calls, which cannot be captured


class _Graph(NamedTuple):
    replay: Callable[[], None]
    inputs: list[Tensor]
    outputs: list[Tensor]
    output_structure: TreeSpec


class GraphFunction[Result]:
    """A function of tensors as a graph of operations on fixed memory, one for each set of input shapes.

    The function's Python runs only during the capture. So it must never read a tensor's values, and whatever
    else it uses, such as weights, must change in place.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self._graphs: dict[tuple[torch.Size, ...], _Graph] = {}

    def __call__(self, *args: Any) -> Result:
        """Each argument is a tensor, or a dict of tensors."""
        inputs = [tensor for arg in args for tensor in (arg.values() if isinstance(arg, dict) else [arg])]
        if graph := self._graphs.get(shapes := tuple([tensor.shape for tensor in inputs])):
            torch._foreach_copy_(graph.inputs, inputs)
            graph.replay()
        else:
            args = tree_map_only(Tensor, lambda tensor: tensor.clone(memory_format=torch.contiguous_format), args)
            replay, result = self.capture_and_run(partial(self._function, *args))
            outputs, structure = tree_flatten(tree_map_only(Tensor, Tensor.detach, result))
            graph = self._graphs[shapes] = _Graph(replay, tree_leaves(args), outputs, structure)
        # The next replay overwrites the outputs.
        return graph.output_structure.unflatten([output.clone() for output in graph.outputs])

    def capture_and_run(self, function: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Return a function that repeats the operations of `function`, and their result, which it overwrites."""
        raise NotImplementedError


class CpuGraphFunction[Result](GraphFunction[Result]):
    """A small network spends most of its time in Python and in autograd, not in its kernels."""

    def capture_and_run(self, function: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        return capture_cpu_graph(function)


class CudaGraphFunction[Result](GraphFunction[Result]):
    """Hundreds of kernel launches become one."""

    def capture_and_run(self, function: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        side_stream = torch.cuda.Stream()
        graph = torch.cuda.CUDAGraph()
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):
            for _ in range(_WARMUP_CALL_COUNT):
                function()
        torch.cuda.current_stream().wait_stream(side_stream)
        gc.collect()  # freeing an older graph during the capture would invalidate the capture
        try:
            with torch.cuda.graph(graph, stream=side_stream):
                result = function()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise UserError(
                f"The network cannot be recorded as a CUDA graph. Set trainer.cuda_graphs=false. The cause: {error}"
            ) from error
        graph.replay()
        return graph.replay, result
