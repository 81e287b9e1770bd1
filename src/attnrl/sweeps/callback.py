"""The Hydra callback that validates a command's jobs and configures its launcher."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from attnrl.runtime import fork_server
from attnrl.storage.files import validate_contained
from attnrl.storage.run_directory import RunDirectory
from attnrl.sweeps import composition, hydra_compat, parallel
from attnrl.sweeps.expansion import Job, expand_sweep, has_basic_sweeper
from attnrl.sweeps.override_validation import validate_config_sources
from attnrl.sweeps.progress_tracker import SweepProgressTracker
from attnrl.sweeps.sweep import Sweep, active_sweep
from attnrl.training.equivalent_runs import remove_dangling_link

if TYPE_CHECKING:
    from attnrl.sweeps.job_validation import PlannedJob


class SweepValidationCallback(Callback):
    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        with abort_on_error():
            validate_config_sources(config)
            job = Job.from_config(config, "hydra.run.dir")
            _validate_and_link_jobs(config, [job])
            active_sweep.get().output_directory = job.run.path.absolute()

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        with abort_on_error():
            validate_config_sources(config)
            sweep = active_sweep.get()
            directory = Path(composition.resolve_hydra_key(config, "hydra.sweep.dir"))
            if has_basic_sweeper(config.hydra):
                planned_jobs = _validate_and_link_jobs(config, expand_sweep(config))
                from attnrl.sweeps.planned_report import warn_about_impossible_verdicts  # imports NumPy

                warn_about_impossible_verdicts(directory, planned_jobs)
            else:  # only the values that are not swept are known
                job = replace(Job.from_config(config), run=RunDirectory(Path(os.devnull)), has_default_name=False)
                planned_jobs = validate_jobs(config, [job])
            validate_contained(directory, "multirun.yaml")
            sweep.output_directory = directory.absolute()
            sweep.is_multirun = True
            _set_up_launch(sweep, config, planned_jobs)


@contextmanager
def abort_on_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise hydra_compat.HydraAbort(error) from None


def validate_jobs(config: DictConfig, jobs: list[Job]) -> list[PlannedJob]:
    """Raise a `UserError` if any of `jobs` cannot train. No file is changed."""
    on_this_host = config.hydra.mode != RunMode.MULTIRUN or "Slurm" not in config.hydra.launcher._target_
    algorithms = [job.settings.get("algo", {}) for job in jobs]
    if on_this_host and any(algo.get("asynchronous") and algo.get("workers") != 0 for algo in algorithms):
        fork_server.start_server()

    # These import PyTorch, at the same time as the fork server does.
    from attnrl.envs.watchdog import enforce_env_timeout
    from attnrl.sweeps.job_validation import JobValidator

    timeout_seconds = OmegaConf.select(config, "trainer.worker_timeout_seconds", default=0)
    with enforce_env_timeout(timeout_seconds if timeout_seconds > 0 else math.inf):  # `parse_config` rejects the rest
        return JobValidator(on_this_host).validate_jobs(jobs)


def configure_concurrency(sweep: Sweep, config: DictConfig, planned_jobs: list[PlannedJob]) -> int | None:
    """Return the number of concurrent jobs, or None if the launcher decides it. With 1 they run in this process."""
    if "Joblib" not in config.hydra.launcher._target_:
        return 1 if "BasicLauncher" in config.hydra.launcher._target_ else None
    pending = [planned for planned in planned_jobs if not planned.plan.is_finished]
    max_job_count = min([_get_max_job_count(config, len(pending)), *(job.max_run_count for job in pending)])
    cores_per_job = max((job.core_count for job in pending), default=1)
    return parallel.configure_launcher(config, cores_per_job, max_job_count, sweep.cleanup)


def _validate_and_link_jobs(config: DictConfig, jobs: list[Job]) -> list[PlannedJob]:
    for job in jobs:
        remove_dangling_link(job.run)
    planned_jobs = validate_jobs(config, jobs)
    for planned in planned_jobs:
        if planned.equivalent_run:
            planned.job.run.path.symlink_to(planned.equivalent_run.path.name)
    return planned_jobs


def _set_up_launch(sweep: Sweep, config: DictConfig, planned_jobs: list[PlannedJob]) -> None:
    from attnrl.sweeps.monitor import SweepMonitor
    from attnrl.training.script_definitions import ScriptDefinitions

    sweep.job_initializers.append(
        ScriptDefinitions.from_settings(planned.job.settings for planned in planned_jobs).register_definitions
    )
    sweep.contrasts = list(dict.fromkeys(name for planned in planned_jobs for name in planned.plan.cfg.contrasts))
    in_this_process = configure_concurrency(sweep, config, planned_jobs) == 1
    if not has_basic_sweeper(config.hydra):
        return
    sweep.cleanup.enter_context(hydra_compat.skip_sweeper_validation())
    plans = {planned.job.run: planned.plan for planned in planned_jobs}
    sweep.total_steps = {run: plan.cfg.total_steps for run, plan in plans.items()}
    sweep.progress_tracker = SweepProgressTracker(
        {run.path.resolve(): plan.remaining_steps for run, plan in plans.items()}
    )
    if not in_this_process:
        monitor = SweepMonitor({run: plan.cfg for run, plan in plans.items()})
        monitor.start()
        sweep.cleanup.callback(monitor.stop)


def _get_max_job_count(config: DictConfig, pending_count: int) -> int:
    if has_basic_sweeper(config.hydra):
        return pending_count
    # Two trials may be the same experiment, so they run sequentially unless the command configures the launcher.
    has_launcher_override = any("launcher" in override for override in config.hydra.overrides.hydra)
    return config.hydra.sweeper.get("n_jobs", sys.maxsize) if has_launcher_override else 1
