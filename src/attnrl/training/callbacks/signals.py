"""A clean stop on a signal, in place of Lightning's handlers, which save nothing."""

from typing import Any

from lightning import Callback

from attnrl.runtime.signals import StopRequest


class StopSignalCallback(Callback):
    def __init__(self, stop_request: StopRequest) -> None:
        self._stop_request = stop_request

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._stop_request.install_handlers()
        self._stop_request.on_request = module.request_stop
        if self._stop_request.signal_number:  # it arrived while Lightning was setting up
            module.request_stop()
