"""A timeout on calls into a user's environment that run in the trainer's own process."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps

from attnrl.errors import UserError

_TICK_SECONDS = 0.25  # time is counted in ticks, so that a suspended process does not time out
_TIMEOUT_AFTER_STOP_SECONDS = 5
_GRACE_PERIOD_SECONDS = 10  # between the timeout and the abort of the process

_current_call: object | None = None  # identifies the call in progress


class EnvTimeoutError(UserError):
    pass


def apply_timeout[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Put each call of `function` under the timeout of the enclosing `enforce_env_timeout`, if there is one."""

    @wraps(function)
    def call_with_timeout(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        global _current_call
        _current_call = object()
        try:
            return function(*args, **kwargs)
        finally:
            _current_call = None

    return call_with_timeout


@contextmanager
def enforce_env_timeout(
    timeout_seconds: float,
    is_stopping: Callable[[], object] = lambda: False,
    on_abort: Callable[[EnvTimeoutError], None] = lambda error: None,
) -> Iterator[None]:
    """Raise `EnvTimeoutError` if a call under `apply_timeout` blocks. Once `is_stopping`, the timeout is 5 s.

    The error is raised by a signal handler, which cannot interrupt native code. If the call still blocks after a grace
    period, the monitor thread calls `on_abort` and exits the process with status 1. That thread cannot run while
    native code holds the GIL.
    """

    def get_timeout() -> float:
        return min(timeout_seconds, _TIMEOUT_AFTER_STOP_SECONDS) if is_stopping() else timeout_seconds

    def raise_timeout(*_: object) -> None:
        if _current_call:
            raise EnvTimeoutError(
                f"The environment did not return within {get_timeout():g} s (trainer.worker_timeout_seconds)."
            )

    def abort_process() -> None:
        error = EnvTimeoutError(
            f"The environment did not return within {get_timeout():g} s (trainer.worker_timeout_seconds), and cannot "
            "be interrupted."
        )
        try:
            on_abort(error)
            print(f"attnrl: {error}", file=sys.stderr, flush=True)
        finally:
            os._exit(1)

    def monitor_calls() -> None:
        call = None
        elapsed_seconds = overdue_seconds = 0.0
        while not finished.wait(_TICK_SECONDS):
            elapsed_seconds = elapsed_seconds + _TICK_SECONDS if call and call is _current_call else 0
            call = _current_call
            overdue_seconds = overdue_seconds + _TICK_SECONDS if elapsed_seconds >= get_timeout() else 0
            if overdue_seconds > _GRACE_PERIOD_SECONDS:
                abort_process()
            if overdue_seconds:
                signal.pthread_kill(main_thread_id, signal.SIGALRM)

    finished = threading.Event()
    main_thread_id = threading.get_ident()
    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    thread = threading.Thread(target=monitor_calls, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        signal.signal(signal.SIGALRM, previous_handler)
