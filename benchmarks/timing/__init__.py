"""The benchmarks that `speed.py` and `gpu.py` run."""
