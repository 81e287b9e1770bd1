"""A fast exit."""

import gc
import os
import sys


def disable_exit_gc() -> None:
    """For `atexit`: skip the interpreter's final garbage collection, which takes about a second.

    Triton's native code would then print its uncollected objects as leaks, to file descriptor 2. Python's own
    errors stay visible, on a duplicate of it.
    """
    gc.freeze()
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
