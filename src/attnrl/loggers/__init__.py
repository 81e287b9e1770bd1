"""W&B and TensorBoard as Lightning loggers."""
