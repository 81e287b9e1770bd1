"""A run's Lightning logger. It is a view of the run directory, so its failure never ends the run."""

import inspect
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger

from attnrl.config.schema import Config, LoggerConfig
from attnrl.errors import UserError
from attnrl.loggers.wandb_logger import RunWandbLogger
from attnrl.loggers.wandb_settings import uses_wandb
from attnrl.runtime.user_modules import import_subclass

log = logging.getLogger(__name__)


class LoggerSession:
    """Forwards to `logger`, with `env_steps` as the step, until its first failure.

    Args:
        logged_steps: The step up to which an earlier attempt has logged. A logger cannot retract those rows.
    """

    def __init__(self, cfg: Config, run_directory: Path, run_id: str, variant: str, logged_steps: int) -> None:
        self.logger: Logger | None = None
        self._name = cfg.logger._target_ or f"logger={cfg.logger.name}"
        self._logged_steps = logged_steps
        with self._disable_on_failure():
            self.logger = _create_logger(cfg, run_directory, run_id, variant, is_resumed=logged_steps > 0)
        if self.logger:
            # Lightning would not catch errors of `save` or `finalize`, and would finalize before the final evaluation.
            self._save_logger = self.logger.save
            self._finalize_logger = self.logger.finalize
            vars(self.logger).update(save=self._save_rows, finalize=lambda status: None)

    def log_metrics(self, metrics: dict[str, float], env_steps: int, is_new: bool = False) -> None:
        """`is_new` means that no earlier attempt has logged `metrics`, even if it has reached `env_steps`."""
        if self.logger and (is_new or env_steps > self._logged_steps):
            with self._disable_on_failure():
                self.logger.log_metrics(metrics, step=env_steps)
            self._save_rows()  # a resume does not send this row again

    def log_image(self, name: str, image: np.ndarray, env_steps: int) -> None:
        """Log `image` [H, W, 3] if the logger supports images."""
        if env_steps > self._logged_steps:
            with self._disable_on_failure():
                if isinstance(self.logger, TensorBoardLogger):
                    self.logger.experiment.add_image(name, image, env_steps, dataformats="HWC")
                elif isinstance(self.logger, RunWandbLogger):
                    self.logger.log_image(name, [image], env_steps)

    def log_video(self, path: Path, env_steps: int) -> None:
        """Only W&B receives the video."""
        if isinstance(self.logger, RunWandbLogger) and env_steps > self._logged_steps:
            with self._disable_on_failure():
                self.logger.log_attention_video(path, env_steps)

    def close(self, summary: dict[str, float], env_steps: int, status: str) -> None:
        """`summary` has the final evaluation, if there is one, and `status` is that of result.json."""
        with self._disable_on_failure():
            if isinstance(self.logger, RunWandbLogger):
                self.logger.finish_run(summary, env_steps, status)
            elif self.logger:
                if summary:
                    self.logger.log_metrics(summary, step=env_steps)
                self._finalize_logger("failed" if status == "failed" else "success")
                if isinstance(self.logger, WandbLogger):  # otherwise the next run of this process would reuse it
                    self.logger.experiment.finish(exit_code=int(status == "failed"))

    def _save_rows(self) -> None:
        if self.logger:
            with self._disable_on_failure():
                self._save_logger()

    @contextmanager
    def _disable_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            hint = " `attnrl sync` uploads what W&B lacks." if isinstance(self.logger, RunWandbLogger) else ""
            log.warning("%s failed, and the run continues without it.%s Cause: %s", self._name, hint, error)
            self.logger = None


def get_user_logger_class(cfg: LoggerConfig, run_directory: Path) -> tuple[type[Logger], dict[str, Any]]:
    """Return the class that `cfg._target_` names, and its arguments. `save_dir` defaults to `run_directory`."""
    logger_class = import_subclass("logger._target_", cfg._target_, Logger)  # type: ignore[type-abstract]
    signature = inspect.signature(logger_class)
    arguments = ({"save_dir": str(run_directory)} if "save_dir" in signature.parameters else {}) | cfg.options
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise UserError(f"{cfg._target_} does not accept logger.options={cfg.options}: {error}.") from None
    return logger_class, arguments


def _create_logger(cfg: Config, run_directory: Path, run_id: str, variant: str, is_resumed: bool) -> Logger | None:
    if cfg.logger._target_:
        logger_class, arguments = get_user_logger_class(cfg.logger, run_directory)
        logger = logger_class(**arguments)
        logger.log_hyperparams(asdict(cfg) | {"variant": variant})  # type: ignore[arg-type]
        return logger
    if uses_wandb(cfg.logger):
        return RunWandbLogger(cfg, run_directory, run_id, variant, is_resumed)
    if cfg.logger.name == "tensorboard":
        logger = TensorBoardLogger(run_directory, name="", version="tensorboard", default_hp_metric=False)
        _ = logger.experiment  # creates the writer now, where a failure is handled
        return logger
    return None
