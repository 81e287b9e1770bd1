"""episodes.csv, metrics.csv, the logger and `trainer.callback_metrics`, fed from the workers' results."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import closing
from statistics import fmean
from typing import Any

import torch
from lightning import Callback, Trainer

from attnrl.algorithms.common.module import AlgorithmModule
from attnrl.algorithms.common.replicas import Metrics
from attnrl.algorithms.common.worker import RolloutResult
from attnrl.envs.probe import probe_env
from attnrl.inference.agent import compute_example_maps
from attnrl.loggers.session import LoggerSession
from attnrl.storage.csv_log import CsvLog
from attnrl.storage.run_directory import RunDirectory

_RECENT_EPISODE_COUNT = 30
_PROGRESS_COLUMNS = "env_steps", "seconds", "steps_per_second", "worker_restarts", "skipped_updates"
_UPDATE_COLUMNS = "loss", "gradient_norm", "lr", "explained_variance", "staleness"


class MetricsCallback(Callback):
    """A row of metrics holds the means since the previous row. Rows are at fixed steps, for reproducibility.

    A row that includes a finished episode also ends Lightning's epoch, which is when `EarlyStopping` checks.

    Args:
        state: What `state_dict` returned for the checkpoint that `module` resumes from, or an empty dict.
    """

    def __init__(
        self, run: RunDirectory, module: AlgorithmModule, logger: LoggerSession, state: dict[str, Any]
    ) -> None:
        self.module = module
        self.logger = logger
        self.recent_scores: deque[float] = deque(state.get("recent_scores", ()), _RECENT_EPISODE_COUNT)
        episode_metric_names = ["score", "length", *probe_env(module.cfg.env).episode_metric_names]
        if module.network.outputs_q_values:
            episode_metric_names.append("mean_q")

        episodes_file = run.episodes_file
        episode_count = state.get("episode_count")
        if module.env_steps and not episodes_file.exists():  # the later episodes alone are not the learning curve
            episodes_file = episodes_file.with_stem("episodes-incomplete")
            episode_count = None
        episode_columns = ["env_steps", "seconds", *episode_metric_names]
        self._episode_log = CsvLog(episodes_file, episode_columns, module.env_steps, episode_count)
        columns = [
            *_PROGRESS_COLUMNS,
            *map(_get_episode_column, episode_metric_names),
            *_UPDATE_COLUMNS,
            *module.cfg.algo.metric_names,
            "attention_entropy",
            *(f"attention_entropy_{name}" for name in compute_example_maps(module.network)),
        ]
        self._metric_log = CsvLog(run.metrics_file, columns, module.env_steps, None)
        self._pending_values: dict[str, list[float]] = defaultdict(list)
        self._pending_rows: dict[int, Metrics] = {}  # by `env_steps`; buffered for the callbacks' `log` calls
        self._last_row_steps = module.env_steps
        self._last_row_seconds = module.train_seconds

    @property
    def episode_count(self) -> int:
        return self._episode_log.row_count

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        # A run can stop before its first episode ends, and `EarlyStopping` raises if its metric is missing then.
        trainer.callback_metrics["score"] = torch.tensor(fmean(self.recent_scores or [math.nan]))

    def on_train_batch_start(self, *_: Any) -> None:
        if not self.module.is_epoch_complete:  # otherwise the batch is skipped, and `on_train_epoch_end` follows
            self._write_rows()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self._record_results(trainer, outputs["results"])

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._record_results(trainer, self.module.finish_pending_rollouts())  # if another callback stopped training
        self.module.shared_parameters.copy_to_network()
        self._write_rows()

    def on_exception(self, *_: Any) -> None:
        self._write_rows()

    def state_dict(self) -> dict[str, Any]:
        """Also syncs both files to disk, since the state refers to their rows."""
        self._episode_log.sync_to_disk()
        self._metric_log.sync_to_disk()
        return {"episode_count": self.episode_count, "recent_scores": list(self.recent_scores)}

    def close(self) -> None:
        with closing(self._metric_log):  # on a full disk, closing raises
            self._episode_log.close()

    def _record_results(self, trainer: Trainer, results: Sequence[RolloutResult]) -> None:
        interval = self.module.cfg.logger.every_steps
        for result in results:
            self._record_result(result)
            if result.env_steps // interval > self._last_row_steps // interval:
                self._complete_row(trainer, result.env_steps, result.seconds)
        if trainer.should_stop and self.module.env_steps > self._last_row_steps:
            self._complete_row(trainer, self.module.env_steps, self.module.train_seconds)
        self._episode_log.flush()

    def _record_result(self, result: RolloutResult) -> None:
        timestamp = {"env_steps": result.env_steps, "seconds": round(result.seconds, 3)}
        for episode in result.episodes:
            self._episode_log.append_row(timestamp | episode)
            self.recent_scores.append(episode["score"])
            for name, value in episode.items():
                self._pending_values[_get_episode_column(name)].append(value)
        for metrics in result.metrics:
            for name, value in metrics.items():
                if math.isfinite(value):  # the explained variance is undefined while all returns are equal
                    self._pending_values[name].append(value)

    def _complete_row(self, trainer: Trainer, env_steps: int, seconds: float) -> None:
        row = {name: fmean(values) for name, values in self._pending_values.items()} | {
            "seconds": round(seconds, 3),
            "steps_per_second": round((env_steps - self._last_row_steps) / (seconds - self._last_row_seconds), 1),
            "worker_restarts": self.module.worker_restarts,
            "skipped_updates": self.module.skipped_updates,
        }
        self._pending_values.clear()
        self._last_row_steps = env_steps
        self._last_row_seconds = seconds
        self._pending_rows[env_steps] = row
        values = torch.tensor([env_steps, *row.values()], dtype=torch.float64)
        trainer.callback_metrics.update(zip(["env_steps", *row], values, strict=True))
        self.module.is_epoch_complete |= "score" in row

    def _write_rows(self) -> None:
        rows, self._pending_rows = self._pending_rows, {}
        for env_steps, row in rows.items():
            logged_values = self.module.logged_values
            row = {name: fmean(values) for name, values in logged_values.items()} | row
            logged_values.clear()
            self._metric_log.append_row(row | {"env_steps": env_steps})
            self._metric_log.flush()
            self.logger.log_metrics(row, env_steps)


def read_last_logged_step(run: RunDirectory) -> int:
    if not run.metrics_file.exists():
        return 0
    steps = (line.partition(b",")[0] for line in run.metrics_file.read_bytes().splitlines())
    return max((int(step) for step in steps if step.isdigit()), default=0)


def _get_episode_column(name: str) -> str:
    """Return the column of metrics.csv that holds the mean of the episode metric `name`."""
    return name if name == "score" else f"game_{name}"
