"""GPU transfers and reproducible kernels."""

import numpy as np
import torch
from torch import Tensor

GPU = "cuda"


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Return `array` on `device`. A GPU copy is from pinned memory, so that it does not block the caller."""
    tensor = torch.as_tensor(array)
    return tensor.contiguous().pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def use_reproducible_kernels() -> None:
    """By default cuDNN sums gradients in an order that varies between calls, and convolves fp32 in TF32."""
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.allow_tf32 = False  # `conv.fp32_precision` would make a later ONNX export raise
