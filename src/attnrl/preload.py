"""What the fork server imports, once for all workers."""

import atexit
import gc
from importlib import import_module

from attnrl.runtime.shutdown import disable_exit_gc

atexit.register(disable_exit_gc)  # the server exits normally only if its parent was killed
gc.disable()
import_module("attnrl.algorithms.common.minibatch_worker")
import_module("torch._dynamo")  # optimizers import it on first use
gc.freeze()  # or each worker's garbage collector would write to these pages, and so make private copies of them
gc.enable()
