"""Muon (Jordan et al. 2024) in fp32. PyTorch's own computes in bf16, which is slow on a CPU without it."""

from collections.abc import Iterable

import torch
from torch import Tensor, optim

_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
_NEWTON_SCHULZ_STEP_COUNT = 5


class Muon(optim.Optimizer):
    """Steps each matrix along its orthogonalized momentum. The step's root mean square is about `scale` times `lr`.

    Such steps do not shrink with the gradient, so the weights would grow without bound. A matrix is therefore scaled
    back if a step raises its norm above that of He initialization.
    """

    def __init__(
        self, matrices: Iterable[Tensor], lr: float, scale: float, momentum: float, weight_decay: float
    ) -> None:
        super().__init__(matrices, {"lr": lr, "scale": scale, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for matrix in group["params"]:
                if not (state := self.state[matrix]):
                    state["momentum"] = torch.zeros_like(matrix)
                direction = orthogonalize(state["momentum"].lerp_(matrix.grad, 1 - group["momentum"]))
                update = direction.mul_(group["scale"] * max(matrix.shape) ** 0.5)
                max_norm = matrix.norm().clamp(min=(2 * len(matrix)) ** 0.5)
                matrix.sub_(update.add_(matrix, alpha=group["weight_decay"]), alpha=group["lr"])
                matrix.mul_((max_norm / matrix.norm()).clamp(max=1))


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular vectors, and all but its smallest singular values between 0.68 and 1.2."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
