"""Starting worker processes, which exit when their parent does.

Workers are forked from a server that has imported PyTorch and never used it. That is as safe as
spawning, and costs milliseconds where spawning costs seconds for every job of a sweep.
"""

import atexit
import contextlib
import fcntl
import io
import multiprocessing
import os
import signal
import sys
import threading
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from types import ModuleType
from typing import Any

import cloudpickle
import psutil

from attnrl.runtime.user_modules import load_pickle

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGUSR2
_SET_BY_ATTNRL = "attnrl"  # any non-empty value enables PYTHONSAFEPATH

_initializer: ContextVar[Callable[[], None] | None] = ContextVar("initializer", default=None)


def enable_safe_path() -> None:
    """`python -c` and `python -m`, which start the child processes, would import from the working directory."""
    os.environ.setdefault("PYTHONSAFEPATH", _SET_BY_ATTNRL)


def restore_safe_path() -> None:
    """Undo `enable_safe_path`, so that the scripts that a user's environment starts behave as usual."""
    if os.environ.get("PYTHONSAFEPATH") == _SET_BY_ATTNRL:
        del os.environ["PYTHONSAFEPATH"]


def start_server() -> None:
    """Start the server, so that it imports its modules while the caller continues."""
    forkserver.set_forkserver_preload(["attnrl.preload"])
    for ensure_running in (resource_tracker.ensure_running, forkserver.ensure_running):
        # A terminal and SLURM signal every process. The servers inherit this mask, and exit when this process does.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        was_safe_path_set = "PYTHONSAFEPATH" in os.environ
        try:
            enable_safe_path()
            with _hide_main_module():
                ensure_running()
        finally:
            if not was_safe_path_set:
                restore_safe_path()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@atexit.register
def _kill_server() -> None:
    """The server would exit by itself, but only after its imports."""
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if "multiprocessing.forkserver" in " ".join(child.cmdline()):
                child.kill()


@contextlib.contextmanager
def use_initializer(initializer: Callable[[], None]) -> Iterator[None]:
    """Each process that is started in the block calls `initializer` before its target."""
    with _initializer.set(initializer):
        yield


def start_process(target: Callable[..., None], *arguments: Any) -> BaseProcess:
    start_server()
    payload = _NestedPickle(_initializer.get(), target, arguments)
    process = multiprocessing.get_context("forkserver").Process(target=_run_target, args=(payload,))
    # The child receives the global start method, and does not know joblib's "loky".
    method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("forkserver", force=True)
    try:
        with _hide_main_module():
            process.start()
    finally:
        multiprocessing.set_start_method(method, force=True)
    return process


def kill_process(process: BaseProcess) -> str:
    """Kill `process` unless it has exited, and return a description of its exit status."""
    # By its pid, because `Process.kill` has no effect once the fork server has exited.
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(process.pid).kill()
    process.join()
    exit_code = process.exitcode or 0
    process.close()
    return f"signal {-exit_code} ({signal.strsignal(-exit_code)})" if exit_code < 0 else f"exit code {exit_code}"


@contextlib.contextmanager
def _hide_main_module() -> Iterator[None]:
    """multiprocessing would execute the user's script again in the child. `_Pickler` sends its definitions instead."""
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


class _Pickler(cloudpickle.Pickler):
    """Serializes the definitions of `__main__` by value, and pipes and shared tensors as multiprocessing does."""

    dispatch_table = ChainMap(cloudpickle.Pickler.dispatch_table, ForkingPickler._extra_reducers)  # type: ignore[attr-defined]  # noqa: RUF012


class _NestedPickle:
    """Arrives in the child as bytes, which it unpickles once the user's modules are importable."""

    def __init__(self, *values: Any) -> None:
        self._values = values

    def __reduce__(self) -> tuple[Any, ...]:
        buffer = io.BytesIO()
        _Pickler(buffer).dump(self._values)
        return bytes, (buffer.getvalue(),)


def _run_target(payload: bytes) -> None:
    for signal_number in (signal.SIGINT, signal.SIGUSR2):  # the parent handles them
        signal.signal(signal_number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    restore_safe_path()
    parent = multiprocessing.parent_process()
    assert parent is not None
    _exit_on_close(parent.sentinel)
    initializer, target, arguments = load_pickle(payload)
    if initializer:
        initializer()
    target(*arguments)


def _exit_on_close(pipe: int) -> None:
    if sys.platform == "linux":  # the kernel sends SIGKILL, even if this process is stopped or in native code
        fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=lambda: (wait([pipe]), os._exit(1)), daemon=True).start()
