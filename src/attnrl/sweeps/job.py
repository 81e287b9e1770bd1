"""Executing one job: a single run, or one run of a sweep."""

import gc
import logging
import math
import os
import signal
from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from attnrl.envs.probe import probe_env
from attnrl.envs.watchdog import EnvTimeoutError, enforce_env_timeout
from attnrl.errors import UserError
from attnrl.runtime import fork_server
from attnrl.runtime.signals import SignalExit, StopRequest
from attnrl.storage.results import RunResult
from attnrl.storage.run_directory import RunDirectory
from attnrl.sweeps.composition import to_plain_settings
from attnrl.sweeps.expansion import has_basic_sweeper
from attnrl.sweeps.explicit_keys import get_explicit_keys
from attnrl.sweeps.hydra_compat import HydraAbort
from attnrl.sweeps.overrides import get_experiment_choices, get_variant_name
from attnrl.sweeps.parallel import get_job_process
from attnrl.sweeps.progress_tracker import SweepProgressTracker
from attnrl.training.failures import record_failure, write_failure
from attnrl.training.plan import plan_run
from attnrl.training.script_definitions import ScriptDefinitions
from attnrl.training.validation import validate_config

log = logging.getLogger(__name__)


def execute_job(cfg: DictConfig, progress_tracker: SweepProgressTracker) -> float:
    """Return the mean evaluation score. In a multirun, a failed job logs its error and returns −∞."""
    hydra = HydraConfig.get()
    job_process = get_job_process()
    run = RunDirectory(Path(hydra.runtime.output_dir))
    is_multirun = hydra.mode == RunMode.MULTIRUN
    stop_request = job_process.stop_request if job_process else StopRequest()
    stop_request.raise_if_requested()
    stop_request.install_handlers()
    try:
        with (
            run.acquire_lock(),
            enforce_env_timeout(
                cfg.trainer.worker_timeout_seconds, lambda: stop_request.signal_number, partial(write_failure, run)
            ),
        ):
            result, was_finished = _train_run(cfg, run, stop_request, progress_tracker)
        name = run.path.name if is_multirun else os.path.relpath(run.path)
        print(f"{name}: {_format_result(result, was_finished)}", flush=True)
        return result["eval"]["mean"]
    except SignalExit:
        log.warning("%s stopped. The same command resumes it.", run.path.name)
        raise
    except Exception as error:
        if not is_multirun:
            raise HydraAbort(error) from None
        log.error("%s failed: %s", run.path.name, error, exc_info=not isinstance(error, UserError))
        return -math.inf  # NaN would end a search by Optuna
    finally:
        gc.collect()  # Lightning's reference cycles would retain shared memory during the next job
        if not job_process:
            stop_request.restore_handlers()
        elif stop_request.signal_number:
            os.kill(job_process.launcher_pid, signal.SIGTERM)
        stop_request.raise_if_requested()  # a stop ends the sweep, whatever the outcome of this job


def _train_run(
    cfg: DictConfig, run: RunDirectory, stop_request: StopRequest, progress_tracker: SweepProgressTracker
) -> tuple[RunResult, bool]:
    """Return the result of `run`, and whether it was finished already."""
    hydra = HydraConfig.get()
    job_process = get_job_process()
    settings = to_plain_settings(cfg)
    get_keys = partial(get_explicit_keys, hydra.job.config_name, hydra.overrides.task)
    try:
        plan = plan_run(settings, run, get_keys, job_process.core_count if job_process else None)
    except EnvTimeoutError as error:
        write_failure(run, error)
        raise
    if plan.is_finished:
        return plan.previous_result, True

    from attnrl.training.runner import TrainingRunner  # Lightning is slow to import, and a skipped job needs none

    stop_request.raise_if_requested()
    is_monitored = job_process and has_basic_sweeper(hydra)  # the launcher process prints the progress
    with record_failure(run):
        validate_config(plan.cfg, is_new_run=not run.has_checkpoint())
        choices = get_experiment_choices(hydra.overrides.task, cfg)
        variant = get_variant_name(plan.cfg, choices, probe_env(plan.cfg.env).spec.is_image)
        runner = TrainingRunner(plan, run, variant, stop_request, show_progress=not is_monitored)
    with (
        progress_tracker.track_job(run),
        fork_server.use_initializer(ScriptDefinitions.from_settings([settings]).register_definitions),
    ):
        return runner(), False


def _format_result(result: RunResult, was_finished: bool) -> str:
    if "stopped_early" in result:
        outcome = f"stopped early at {result['env_steps']:,} of {result['total_steps']:,} steps"
    else:
        outcome = f"finished at {result['env_steps']:,} steps"
    if was_finished:
        outcome = f"already {outcome}"
    evaluation = result["eval"]
    line = (
        f"{outcome}, score {evaluation['mean']:.4g} ± {evaluation['std']:.3g} "
        f"over {len(evaluation['scores'])} evaluation episodes"
    )
    if skipped_count := result["skipped_updates"]:
        line += f"; {skipped_count:,} updates skipped as not finite"
    return line
