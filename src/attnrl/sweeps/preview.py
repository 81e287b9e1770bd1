"""Composing and validating a sweep as `attnrl train -m` does, up to the point at which it would write a file."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from attnrl.errors import UserError
from attnrl.sweeps import callback, composition
from attnrl.sweeps.command import execute_command
from attnrl.sweeps.expansion import expand_sweep, has_basic_sweeper
from attnrl.sweeps.override_validation import validate_config_sources
from attnrl.sweeps.sweep import active_sweep

if TYPE_CHECKING:
    from attnrl.sweeps.job_validation import PlannedJob


@dataclass(kw_only=True)
class SweepPreview:
    config: DictConfig
    directory: Path
    jobs: list[PlannedJob]  # in launch order
    concurrent_job_count: int | None  # None if the launcher decides it, as a cluster's scheduler does

    @property
    def pending_jobs(self) -> list[PlannedJob]:
        return [planned for planned in self.jobs if not planned.plan.is_finished]


_preview_handler: ContextVar[Callable[[SweepPreview], None]] = ContextVar("preview_handler")


class _PreviewComplete(Exception):
    """Ends the command before Hydra creates the sweep's directory."""


def preview_sweep(arguments: Sequence[str], handle_preview: Callable[[SweepPreview], None]) -> None:
    """Call `handle_preview` while Hydra is initialized and the launcher's processes can be started."""
    callback_override = f"hydra.callbacks.sweep_validation._target_={__name__}.{SweepPreviewCallback.__name__}"
    with _preview_handler.set(handle_preview), suppress(_PreviewComplete):
        execute_command([*arguments, callback_override, "--multirun"])


class SweepPreviewCallback(Callback):
    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        with callback.abort_on_error():
            validate_config_sources(config)
            if not has_basic_sweeper(config.hydra):
                raise UserError("This hydra/sweeper chooses its jobs as it runs. Omit it, and plan a typical job.")
            jobs = callback.validate_jobs(config, expand_sweep(config))
            if blocked_job := next((planned.job for planned in jobs if planned.is_blocked), None):
                raise UserError(
                    f"{blocked_job.run.path.name} cannot be planned, because its environment timed out. "
                    "Increase trainer.worker_timeout_seconds."
                )
            preview = SweepPreview(
                config=config,
                directory=Path(composition.resolve_hydra_key(config, "hydra.sweep.dir")),
                jobs=jobs,
                concurrent_job_count=callback.configure_concurrency(active_sweep.get(), config, jobs),
            )
            _preview_handler.get()(preview)
            raise _PreviewComplete
