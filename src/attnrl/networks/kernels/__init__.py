"""Layers with custom gradients and oneDNN kernels. Only this package uses `torch.ops`."""
