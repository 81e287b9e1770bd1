"""When checkpoints are saved, and what they contain."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from lightning import Callback

from attnrl.runtime.signals import StopRequest
from attnrl.storage.checkpoints import Checkpoint, save_checkpoint, save_last_checkpoint
from attnrl.storage.run_directory import RunDirectory
from attnrl.training.callbacks.configured import ConfiguredCallbacks
from attnrl.training.callbacks.metrics import MetricsCallback
from attnrl.training.plan import get_stop_conditions

_RESULT_INTERVAL_SECONDS = 5


class CheckpointCallback(Callback):
    """Saves on a timer, at each multiple of `checkpoint.keep_every_steps`, when training ends, and when another
    callback fails. It precedes the user's callbacks, so a timed checkpoint has their state after a complete batch.

    Args:
        write_result: Updates the progress in result.json.
    """

    def __init__(
        self,
        run: RunDirectory,
        metrics: MetricsCallback,
        callbacks: ConfiguredCallbacks,
        stop_request: StopRequest,
        write_result: Callable[[], None],
    ) -> None:
        self._run = run
        self._module = metrics.module
        self._metrics = metrics
        self._callbacks = callbacks
        self._stop_request = stop_request
        self._write_result = write_result
        self._recorded_steps = self._module.env_steps  # those that the CSV logs contain
        self._previous_steps = self._saved_steps = self._module.env_steps

    def on_train_start(self, *_: Any) -> None:
        self._save_time = self._result_time = time.monotonic()

    def on_train_batch_start(self, *_: Any) -> None:
        if self._module.is_epoch_complete:  # the batch is skipped, and `on_train_epoch_end` follows
            return
        if time.monotonic() - self._save_time >= self._module.cfg.checkpoint.every_seconds:
            self._save_progress()
            self._save_time = time.monotonic()
        if time.monotonic() - self._result_time >= _RESULT_INTERVAL_SECONDS:
            self._write_result()
            self._result_time = time.monotonic()

    def on_train_batch_end(self, *_: Any) -> None:
        interval = self._module.cfg.checkpoint.keep_every_steps
        env_steps = self._module.env_steps
        if interval and env_steps // interval > self._previous_steps // interval:
            path = self._run.checkpoint_directory / f"step={env_steps // interval * interval}.ckpt"
            save_checkpoint(path, self._create_snapshot())
        self._previous_steps = env_steps
        self._recorded_steps = env_steps

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        is_consistent = not module.is_in_training_step and module.env_steps == self._recorded_steps
        if is_consistent and isinstance(exception, Exception):  # another callback has failed
            self._save_progress()

    def on_train_end(self, *_: Any) -> None:
        module = self._module
        is_early_stop = module.env_steps < module.cfg.total_steps and not self._stop_request.signal_number
        if module.env_steps > self._saved_steps or (module.env_steps and self._callbacks.instances):
            self._save_checkpoint(is_early_stop)
        module.stop_workers()
        # Last, because these files are large and a resume does not require them.
        module.save_extra_files(self._run, is_final=True)

    def _save_progress(self) -> None:
        if self._module.env_steps > self._saved_steps:
            self._module.save_extra_files(self._run, is_final=False)
            self._save_checkpoint(is_early_stop=False)

    def _create_snapshot(self) -> Checkpoint:
        """Return what inference needs."""
        weights = {name: tensor.clone() for name, tensor in self._module.network.state_dict().items()}
        return {"config": asdict(self._module.cfg), "env_steps": self._module.env_steps, "network": weights}

    def _save_checkpoint(self, is_early_stop: bool) -> None:
        checkpoint = self._create_snapshot()
        checkpoint["metrics"] = self._metrics.state_dict()
        checkpoint["callbacks"] = self._callbacks.get_states()
        if is_early_stop:
            checkpoint["stopped_early"] = get_stop_conditions(self._module.cfg)
        self._module.on_save_checkpoint(checkpoint)
        save_last_checkpoint(self._run, checkpoint)
        self._saved_steps = self._module.env_steps
