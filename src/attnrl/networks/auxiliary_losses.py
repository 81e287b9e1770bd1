"""Loss terms that an encoder, an attention or a recurrent core adds to the algorithm's loss."""

import torch
from torch import Tensor, nn


class NetworkComponent(nn.Module):
    """The base class of the parts of a network that a user can replace."""

    def __init__(self) -> None:
        super().__init__()
        self.pending_losses: dict[str, list[Tensor]] = {}

    @property
    def is_differentiated(self) -> bool:
        """Whether the current forward pass is the one that the algorithm differentiates."""
        return self.training and torch.is_grad_enabled()

    def add_loss(self, name: str, loss: Tensor) -> None:
        """Add the mean of `loss` to the algorithm's loss per step, and log it as `loss_<name>`.

        Call it in `forward`. It has no effect in a pass that is not differentiated.
        """
        if self.is_differentiated:
            self.pending_losses.setdefault(name, []).append(loss.float().mean())


class AuxiliaryLossCollector:
    def __init__(self, network: nn.Module) -> None:
        self._components = [module for module in network.modules() if isinstance(module, NetworkComponent)]

    def pop_losses(self) -> dict[str, Tensor]:
        """Return each loss by name: the mean over a component's calls since the last pop, summed over components."""
        losses: dict[str, Tensor] = {}
        for component in self._components:
            for name, values in component.pending_losses.items():
                losses[name] = losses.get(name, 0) + torch.stack(values).mean()
            component.pending_losses.clear()
        return losses
