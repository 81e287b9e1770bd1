"""The files of a run directory: atomic writes, results, CSV logs, checkpoints and their migrations."""
