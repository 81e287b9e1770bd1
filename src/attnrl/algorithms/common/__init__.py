"""What all algorithms share: the Lightning module, the worker, the parameters and the optimizer."""
