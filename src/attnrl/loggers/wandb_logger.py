"""Lightning's W&B logger, with one W&B run for each run directory."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger

from attnrl.config.schema import Config
from attnrl.loggers.wandb_client import (
    connect_api,
    fetch_revisions,
    finish_wandb_run,
    get_current_revision,
    import_wandb,
    log_checkpoint,
    open_revision,
)
from attnrl.loggers.wandb_content import VIDEO_KEY, create_run_fields, create_summary, merge_remote_fields
from attnrl.loggers.wandb_settings import get_wandb_mode
from attnrl.storage.run_directory import RunDirectory

log = logging.getLogger(__name__)


class RunWandbLogger(WandbLogger):
    """Logs `step` as the metric `env_steps`. If the W&B run cannot start online, it starts offline.

    Args:
        is_resumed: Whether the server may already have a revision of `run_id`.
    """

    def __init__(self, cfg: Config, run_directory: Path, run_id: str, variant: str, is_resumed: bool) -> None:
        entity, project = cfg.logger.entity, cfg.logger.project
        arguments = create_run_fields(asdict(cfg), run_id, variant)
        arguments |= {"entity": entity, "project": project, "dir": run_directory}
        mode = get_wandb_mode(cfg.logger.mode)
        try:
            revisions = (
                fetch_revisions(connect_api(), entity, project, run_id) if is_resumed and mode == "online" else {}
            )
            revision = get_current_revision(revisions)
            if remote_run := revisions.get(revision):
                arguments = merge_remote_fields(arguments, remote_run)
            run = open_revision(run_id, revision, mode=mode, **arguments)
        except Exception as error:
            log.warning(
                "W&B did not start in %s mode, so this run is logged offline. Upload it with `attnrl sync`. Cause: %s",
                mode,
                error,
            )
            _reset_wandb_service()
            run = open_revision(run_id, 0, mode="offline", **arguments)
        run.summary["status"] = "running"
        super().__init__(save_dir=run_directory, experiment=run)
        self._checkpoint_path = RunDirectory(run_directory).last_checkpoint if cfg.logger.log_checkpoint else None

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._log_row(metrics, step)

    def log_image(self, key: str, images: list[Any], step: int | None = None, **kwargs: Any) -> None:
        """As in Lightning, each of `kwargs` is a list with one argument of `wandb.Image` for each image."""
        media = [
            import_wandb().Image(image, **{name: values[index] for name, values in kwargs.items()})
            for index, image in enumerate(images)
        ]
        self._log_row({key: media[0] if len(media) == 1 else media}, step)

    def log_attention_video(self, path: Path, env_steps: int) -> None:
        self._log_row({VIDEO_KEY: import_wandb().Video(path)}, env_steps)

    def finish_run(self, evaluation_metrics: dict[str, float], env_steps: int, status: str) -> None:
        try:
            if evaluation_metrics and self.experiment.sweep_id:  # a sweep's metric must be in the history
                self._log_row(evaluation_metrics, env_steps)
            if self._checkpoint_path and status == "finished":
                log_checkpoint(self.experiment, self._checkpoint_path, env_steps)
        finally:
            finish_wandb_run(self.experiment, create_summary(evaluation_metrics, env_steps, status))

    def _log_row(self, values: Mapping[str, Any], env_steps: int | None) -> None:
        """Without `env_steps`, W&B repeats its last value."""
        self.experiment.log(dict(values) if env_steps is None else {**values, "env_steps": env_steps})


def _reset_wandb_service() -> None:
    """W&B keeps one service process for all runs. If that has exited, every later job would fail to start too."""
    with suppress(Exception):
        import_wandb().teardown()
