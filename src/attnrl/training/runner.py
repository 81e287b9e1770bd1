"""One run from start to finish: resume, train, evaluate, and record the outcome."""

import contextlib
import logging
import warnings
from dataclasses import asdict
from typing import Any, Unpack

from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.profilers import AdvancedProfiler, Profiler, PyTorchProfiler, SimpleProfiler
from lightning.pytorch.utilities.exceptions import SIGTERMException

from attnrl.envs.probe import probe_env
from attnrl.loggers.session import LoggerSession
from attnrl.loggers.wandb_settings import create_run_id
from attnrl.networks.size import count_flops
from attnrl.runtime.hardware import describe_hardware
from attnrl.runtime.signals import SignalExit, StopRequest
from attnrl.storage.checkpoints import Checkpoint, load_last_checkpoint
from attnrl.storage.results import RunResult
from attnrl.storage.run_directory import RunDirectory
from attnrl.training.callbacks.attention_images import AttentionImageCallback
from attnrl.training.callbacks.attention_video import AttentionVideoCallback
from attnrl.training.callbacks.checkpoint import CheckpointCallback
from attnrl.training.callbacks.configured import ConfiguredCallbacks
from attnrl.training.callbacks.evaluation_curve import EvaluationCurveCallback
from attnrl.training.callbacks.metrics import MetricsCallback, read_last_logged_step
from attnrl.training.callbacks.progress import ProgressCallback
from attnrl.training.callbacks.signals import StopSignalCallback
from attnrl.training.failures import record_failure
from attnrl.training.fingerprint import compute_fingerprint, merge_fingerprints
from attnrl.training.plan import RunPlan, get_stop_conditions
from attnrl.training.provenance import get_versions
from attnrl.training.warm_start import load_initial_weights

_PROFILER_CLASSES: dict[str, type[Profiler]] = {
    "simple": SimpleProfiler,
    "advanced": AdvancedProfiler,
    "pytorch": PyTorchProfiler,
}


class TrainingRunner:
    """The caller holds the lock of `run`, and restores the signal handlers of `stop_request` afterwards."""

    def __init__(
        self, plan: RunPlan, run: RunDirectory, variant: str, stop_request: StopRequest, show_progress: bool = True
    ) -> None:
        cfg = plan.cfg
        previous = plan.previous_result
        self._cfg = cfg
        self._run = run
        self._stop_request = stop_request
        self._show_progress = show_progress
        self._previous_result = previous
        self._module = cfg.algo.create_module(cfg, probe_env(cfg.env).spec)
        self._callbacks = ConfiguredCallbacks(cfg)
        self._has_stopped_early = False  # under the same conditions, so that only the evaluation remains
        self._result: RunResult = {
            "status": "running",
            "variant": variant,
            "total_steps": cfg.total_steps,
            "parameters": self._module.shared_parameters.parameters.numel(),
            "flops": count_flops(self._module.network),
            "id": previous.get("id") or create_run_id(),
            "tracked_steps": max(previous.get("tracked_steps", 0), read_last_logged_step(run)),
            "versions": get_versions(),
            "code": merge_fingerprints(previous.get("code", {}), compute_fingerprint(cfg)),
            "hardware": describe_hardware(),
        }
        if "initialized_from" in previous:
            self._result["initialized_from"] = previous["initialized_from"]

    def __call__(self) -> RunResult:
        self._stop_request.install_handlers()
        with record_failure(self._run):
            metrics_state = self._restore_checkpoint(load_last_checkpoint(self._run, rename_corrupt=True))
            if self._previous_result.get("eval"):  # the continuation replaces the final evaluation
                self._run.archive_result(self._previous_result)
            self._write_result()
            self._run.write_config(asdict(self._cfg))
            with contextlib.ExitStack() as cleanup:
                cleanup.push(self._record_exit)
                cleanup.callback(self._module.stop_workers)
                metrics = self._set_up_training(metrics_state, cleanup)
                curve = EvaluationCurveCallback(
                    self._run, self._module, metrics.logger, self._callbacks, self._stop_request
                )
                cleanup.callback(curve.close)
                if not self._has_stopped_early:
                    self._fit_module(metrics, curve)
                self._evaluate_agent(curve, metrics.episode_count)
        return self._result

    def _restore_checkpoint(self, checkpoint: Checkpoint | None) -> dict[str, Any]:
        """Return the state of the metrics callback, which is empty for a new run."""
        if checkpoint is None:
            self._result["code"] = compute_fingerprint(self._cfg)  # no weights of an earlier attempt are kept
            return {}
        self._module.on_load_checkpoint(checkpoint)
        self._module.load_extra_files(self._run)
        self._callbacks.load_states(checkpoint["callbacks"], self._module.train_seconds)
        self._has_stopped_early = checkpoint.get("stopped_early") == get_stop_conditions(self._cfg)
        self._print_message(f"resuming at step {self._module.env_steps:,}")
        return checkpoint["metrics"]

    def _set_up_training(self, metrics_state: dict[str, Any], cleanup: contextlib.ExitStack) -> MetricsCallback:
        module = self._module
        result = self._result
        if module.process_count:  # the workers build their environments while this process continues
            module.start_workers()
        if not metrics_state:
            self._initialize_run()
        logger = LoggerSession(self._cfg, self._run.path, result["id"], result["variant"], result["tracked_steps"])
        cleanup.push(
            lambda error_type, *_: logger.close(self._get_summary(), module.env_steps, self._get_status(error_type))
        )
        metrics = cleanup.enter_context(contextlib.closing(MetricsCallback(self._run, module, logger, metrics_state)))
        if not module.process_count:
            module.start_workers()
        return metrics

    def _initialize_run(self) -> None:
        self._print_message(f"the network receives {self._module.spec.describe_observation()}")
        self._module.initialize_network()
        if self._cfg.init_from:
            source = self._result["initialized_from"] = load_initial_weights(self._module.network, self._cfg)
            self._print_message(f"{', '.join(source['components'])} initialized from {source['path']}")
        self._module.on_new_run(self._run)

    def _fit_module(self, metrics: MetricsCallback, curve: EvaluationCurveCallback) -> None:
        callbacks: list[Callback] = [
            StopSignalCallback(self._stop_request),
            metrics,
            CheckpointCallback(self._run, metrics, self._callbacks, self._stop_request, self._write_result),
            curve,
            *self._callbacks.instances.values(),
            AttentionImageCallback(self._run, self._module, metrics.logger, self._stop_request),
            AttentionVideoCallback(self._run, self._module, metrics.logger, self._stop_request),
        ]
        if self._show_progress:
            callbacks.append(ProgressCallback(metrics, self._run.path.name))
        for name in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(name).setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            trainer = self._create_trainer(callbacks, metrics.logger.logger)
            try:
                self._stop_request.raise_if_requested()
                with contextlib.suppress(SIGTERMException):
                    trainer.fit(self._module)
            finally:
                self._stop_request.on_request = lambda: None
        self._stop_request.raise_if_requested()

    def _create_trainer(self, callbacks: list[Callback], logger: Logger | None) -> Trainer:
        profiler = None
        if name := self._cfg.trainer.profiler:
            profiler = _PROFILER_CLASSES[name](dirpath=self._run.path / "profiles", filename=name)
            self._print_message(f"the profile is written to {profiler.dirpath}")
        return Trainer(
            accelerator="cpu",  # the module's network stays there; the shared parameters and workers use the GPU
            devices=1,
            max_epochs=-1,
            logger=logger or False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            plugins=[LightningEnvironment()],  # its SLURM environment would requeue without attnrl's checkpoint
            profiler=profiler,
            default_root_dir=self._run.path,
            callbacks=callbacks,
        )

    def _evaluate_agent(self, curve: EvaluationCurveCallback, episode_count: int) -> None:
        cfg = self._cfg
        self._write_result()
        evaluation = curve.evaluate_module()
        if self._module.env_steps < cfg.total_steps:
            self._result["stopped_early"] = get_stop_conditions(cfg)
        self._write_result(status="finished", eval=evaluation, episode_count=episode_count)

    def _get_status(self, error_type: type[BaseException] | None) -> Any:
        """Return the run's status, if it ends with an exception of `error_type`."""
        if self._result["status"] == "finished":
            return "finished"
        return "interrupted" if error_type is SignalExit else "failed"

    def _record_exit(self, error_type: type[BaseException] | None, *_: object) -> None:
        """`record_failure` adds the status and the message of an error."""
        if error_type is SignalExit:
            self._result["status"] = self._get_status(error_type)
        self._write_result()

    def _write_result(self, **fields: Unpack[RunResult]) -> None:
        module = self._module
        self._result |= fields
        self._result |= {
            "env_steps": module.env_steps,
            "train_seconds": round(module.train_seconds, 3),
            "steps_per_second": round(module.env_steps / (module.train_seconds or 1), 1),
            "updates": module.shared_parameters.update_count,
            "skipped_updates": module.skipped_updates,
            "worker_restarts": module.worker_restarts,
        }
        self._run.write_result(self._result)

    def _get_summary(self) -> dict[str, float]:
        if not (evaluation := self._result.get("eval")):
            return {}
        return {"eval_mean": evaluation["mean"], "eval_std": evaluation["std"], "eval_max": evaluation["max"]}

    def _print_message(self, message: str) -> None:
        print(f"{self._run.path.name}: {message}", flush=True)
