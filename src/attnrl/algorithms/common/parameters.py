"""The fp32 parameters that all workers share."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class FlatParameters:
    """A network's parameters as one flat tensor, and its buffers as another. It pickles to handles on shared memory.

    The network stays on the CPU, where its tensors are views of these. On a GPU these are a copy, which
    `copy_from_network` and `copy_to_network` synchronize with it.
    """

    def __init__(self, network: nn.Module, device: str = "cpu") -> None:
        self.device = device
        host_tensors = _flatten_in_place(list(network.parameters())), _flatten_in_place(get_float_buffers(network))
        device_tensors = [flat.to(device, copy=device != "cpu") for flat in host_tensors]
        self.parameters, self.buffers = device_tensors
        self._copies = [] if device == "cpu" else list(zip(host_tensors, device_tensors, strict=True))

    def share_memory(self) -> None:
        self.parameters.share_memory_()
        self.buffers.share_memory_()

    def copy_from_network(self) -> None:
        for host_tensor, device_tensor in self._copies:
            device_tensor.copy_(host_tensor)

    def copy_to_network(self) -> None:
        for host_tensor, device_tensor in self._copies:
            host_tensor.copy_(device_tensor)


def get_float_buffers(network: nn.Module) -> list[Tensor]:
    return [buffer for buffer in network.buffers() if buffer.is_floating_point()]


def split_like(flat: Tensor, tensors: Iterable[Tensor]) -> list[Tensor]:
    """Return consecutive views of `flat`, each with the shape and memory format of its counterpart in `tensors`."""
    templates = [torch.empty_like(tensor, device="meta") for tensor in tensors]
    chunks = flat.split([template.numel() for template in templates])
    return [
        chunk.as_strided(template.shape, template.stride()) for chunk, template in zip(chunks, templates, strict=True)
    ]


def _flatten_in_place(tensors: list[Any]) -> Tensor:
    """Copy `tensors` into one flat tensor, and make them views of it."""
    flat = torch.empty(sum(tensor.numel() for tensor in tensors))
    for tensor, view in zip(tensors, split_like(flat, tensors), strict=True):
        tensor.data = view.copy_(tensor.detach())
    return flat
