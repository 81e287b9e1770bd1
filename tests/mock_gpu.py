"""A mock GPU on the CPU: a separate device, and CUDA graphs with the same restrictions as real ones."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from attnrl.networks import devices
from attnrl.networks.kernels import prepacked

DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class MockCudaGraph(TorchDispatchMode):
    """A replay runs no Python of the recorded function: only its operations, on the same memory."""

    replay_count = 0

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if DATA_DEPENDENT_TAGS & set(operation.tags) or operation is torch.ops.aten.lift_fresh.default:
            raise RuntimeError(f"{operation} is not permitted when the stream is capturing")
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view:
            self.operations.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        MockCudaGraph.replay_count += 1
        with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView():
            for operation, args, kwargs, result in self.operations:
                for recorded, replayed in zip(
                    tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True
                ):
                    if isinstance(recorded, torch.Tensor):
                        recorded.copy_(replayed)


@contextmanager
def capture_graph(graph, stream):
    with graph:
        yield


def install_mock_gpu(monkeypatch):
    stream = SimpleNamespace(wait_stream=lambda other: None)
    mocks = {
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": lambda stream: nullcontext(),
        "CUDAGraph": MockCudaGraph,
        "graph": capture_graph,
    }
    for name, mock in mocks.items():
        monkeypatch.setattr(torch.cuda, name, mock)
    monkeypatch.setattr(devices, "GPU", "cpu:0")
    monkeypatch.setattr(prepacked, "is_supported", lambda x: False)
    monkeypatch.setattr(MockCudaGraph, "replay_count", 0)
