"""eval_curve.csv: an evaluation at each multiple of `eval.every_steps`, and the final one."""

import time
from contextlib import suppress
from typing import Any

import torch
from lightning import Callback

from attnrl.algorithms.common.module import AlgorithmModule
from attnrl.inference.evaluation import evaluate_network
from attnrl.loggers.session import LoggerSession
from attnrl.runtime.signals import SignalExit, StopRequest
from attnrl.storage.csv_log import CsvLog
from attnrl.storage.results import EvaluationResult
from attnrl.storage.run_directory import RunDirectory
from attnrl.training.callbacks.configured import ConfiguredCallbacks

_COLUMNS = "env_steps", "mean", "std", "episodes"


class EvaluationCurveCallback(Callback):
    """Every row uses the seeds of the final evaluation.

    The module dispatches no rollout beyond a multiple of the interval until the next batch, so the weights are
    constant during an evaluation. If one is interrupted, no later checkpoint exists, and a resume repeats it.
    """

    def __init__(
        self,
        run: RunDirectory,
        module: AlgorithmModule,
        logger: LoggerSession,
        callbacks: ConfiguredCallbacks,
        stop_request: StopRequest,
    ) -> None:
        self._module = module
        self._logger = logger
        self._callbacks = callbacks
        self._stop_request = stop_request
        self._interval_steps = module.cfg.eval.every_steps
        self._resumed_steps = module.env_steps
        self._log: CsvLog | None = None
        if self._interval_steps or run.eval_curve_file.exists():  # opening drops the rows after the checkpoint
            self._log = CsvLog(run.eval_curve_file, _COLUMNS, module.env_steps, None)

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        module = self._module
        interval = self._interval_steps
        is_due = self._log and interval and module.env_steps // interval > self._log.last_env_steps // interval
        is_last_batch = trainer.should_stop or module.env_steps >= module.cfg.total_steps
        if not is_due or is_last_batch or module.is_epoch_complete:  # after an epoch, the batch is skipped
            return
        start_time = time.monotonic()
        with suppress(SignalExit):  # training then stops, and saves its checkpoint
            self.evaluate_module()
        seconds = time.monotonic() - start_time
        module.exclude_from_train_time(seconds)
        self._callbacks.exclude_from_max_time(seconds)

    def evaluate_module(self) -> EvaluationResult:
        """Evaluate the current weights, and add their row unless the curve is disabled or already has it."""
        cfg = self._module.cfg
        env_steps = self._module.env_steps
        with torch.random.fork_rng(devices=[]):  # a user's network or environment may draw from it
            evaluation = evaluate_network(
                self._module.network, cfg, cfg.trainer.cores or 1, on_step=self._stop_request.raise_if_requested
            )
        if self._log and self._interval_steps and env_steps > self._log.last_env_steps:
            values = env_steps, evaluation["mean"], evaluation["std"], len(evaluation["scores"])
            self._log.append_row(dict(zip(_COLUMNS, values, strict=True)))
            self._log.sync_to_disk()
            was_interrupted = env_steps == self._resumed_steps  # so the logger has the other metrics of this step
            self._logger.log_metrics({"eval_curve/mean": evaluation["mean"]}, env_steps, is_new=was_interrupted)
        return evaluation

    def close(self) -> None:
        if self._log:
            self._log.close()
