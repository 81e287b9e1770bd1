"""The parameters of DQN's target network."""

import torch
from torch import nn

from attnrl.algorithms.common.parameters import FlatParameters


class TargetParameters(FlatParameters):
    """Any worker may overwrite these parameters, and the other workers detect that from `version`."""

    def __init__(self, network: nn.Module, device: str = "cpu") -> None:
        super().__init__(network, device)
        self._version = torch.zeros((), dtype=torch.int64)

    @property
    def version(self) -> int:
        return int(self._version)

    def share_memory(self) -> None:
        super().share_memory()
        self._version.share_memory_()

    def copy_from(self, source: FlatParameters) -> None:
        self.parameters.copy_(source.parameters)
        self.buffers.copy_(source.buffers)
        self._version += 1
