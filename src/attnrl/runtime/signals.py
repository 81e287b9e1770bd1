"""Signals that request a clean stop: Ctrl-C, SIGTERM, and the SIGUSR2 by which submitit requeues."""

import signal
from collections.abc import Callable
from types import FrameType
from typing import Any

from attnrl.runtime.fork_server import STOP_SIGNALS


class SignalExit(SystemExit):
    """Exits with the code that a shell expects. Hydra does not catch it, so it stops a sweep too."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
        self.code = 128 + signal_number


class StopRequest:
    """While its handlers are installed, a signal only sets `signal_number`. A second Ctrl-C raises `SignalExit`."""

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self.on_request: Callable[[], None] = lambda: None
        self._original_handlers: dict[int, Any] = {}
        self._has_received_sigint = False

    def install_handlers(self) -> None:
        for signal_number in STOP_SIGNALS:
            self._original_handlers.setdefault(signal_number, signal.signal(signal_number, self._handle_signal))

    def restore_handlers(self) -> None:
        """After SIGUSR2, also call submitit's handler, which requeues the job now that it is saved."""
        handlers = self._original_handlers
        self._original_handlers = {}
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
        if self.signal_number == signal.SIGUSR2 and callable(requeue_job := handlers.get(signal.SIGUSR2)):
            requeue_job(self.signal_number, None)

    def raise_if_requested(self) -> None:
        if self.signal_number:
            raise SignalExit(self.signal_number)

    def _handle_signal(self, signal_number: int, _: FrameType | None) -> None:
        if signal_number == signal.SIGINT:
            if self._has_received_sigint:
                raise SignalExit(signal_number)  # Lightning would turn a KeyboardInterrupt into a failure
            self._has_received_sigint = True
        if self.signal_number != signal.SIGUSR2:
            self.signal_number = signal_number
        self.on_request()
