"""The Lightning module of every algorithm: the network, the shared parameters, the worker pool and the counters."""

import copy
import math
import time
from collections.abc import Callable
from functools import partial
from itertools import repeat
from typing import Any

import torch
from lightning import LightningModule

from attnrl.algorithms.common.optimizer import SharedParameters
from attnrl.algorithms.common.worker import RolloutResult, RolloutWorker, WorkerContext
from attnrl.config import topology
from attnrl.config.schema import Config
from attnrl.envs import EnvSpec
from attnrl.envs.probe import sample_random_frames
from attnrl.errors import UserError
from attnrl.networks import devices
from attnrl.networks.build import build_network
from attnrl.networks.layers import initialize_weights
from attnrl.runtime.pools import InlinePool, ProcessPool
from attnrl.runtime.seeds import Stream, create_generator, seed_global_generators
from attnrl.storage.run_directory import RunDirectory

_TRAINING_STEP_SECONDS = 0.25  # long enough that Lightning's overhead is negligible
_MAX_CONSECUTIVE_SKIPPED_UPDATES = 20
_COUNTER_NAMES = "env_steps", "train_seconds", "launches", "worker_restarts", "skipped_updates"


class AlgorithmModule(LightningModule):
    """`training_step` dispatches rollouts to the workers, and returns their results to the callbacks.

    Only dispatched rollouts are collected, so a run ends within one rollout of `total_steps`.

    Args:
        create_worker: A subclass of `RolloutWorker`, or any picklable function of a `WorkerContext`.
    """

    def __init__(self, cfg: Config, spec: EnvSpec, create_worker: Callable[..., RolloutWorker]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.cfg = cfg
        self.spec = spec
        self.create_worker = create_worker
        self.process_count = topology.get_process_count(cfg)
        self.rollout_size = topology.get_worker_env_count(cfg) * cfg.algo.rollout_steps
        self.pool: InlinePool | ProcessPool | None = None

        torch.set_num_threads(1)  # so that the initial weights do not depend on the hardware
        torch.manual_seed(create_generator(cfg.seed, Stream.WEIGHTS).integers(2**63))
        seed_global_generators(create_generator(cfg.seed, Stream.WEIGHTS))
        self.network = build_network(cfg, spec)
        device = devices.GPU if topology.is_on_gpu(cfg) else "cpu"
        self.shared_parameters = SharedParameters(self.network, cfg.optimizer, max(self.process_count, 1), device)

        self.env_steps = 0
        self.train_seconds = 0.0
        self.launches = 0  # of workers; every random stream of a worker derives from this count
        self.worker_restarts = 0
        self.skipped_updates = 0
        self.logged_values: dict[str, list[float]] = {}  # by `log`, until the metrics callback takes them
        self.is_in_training_step = False  # stays True if that raises
        self.is_epoch_complete = False  # the metrics callback sets it
        self._consecutive_skip_count = 0

    def initialize_network(self) -> None:
        """Draw the weights of a new run, and calibrate its normalizer."""
        initialize_weights(self.network)
        if self.cfg.model.centre_inputs:
            rng = create_generator(self.cfg.seed, Stream.CALIBRATION)
            self.network.normalizer.calibrate_statistics(sample_random_frames(self.cfg.env, rng))

    def on_new_run(self, run: RunDirectory) -> None:
        """Called instead of `on_load_checkpoint` when `network` has its initial weights."""
        self.shared_parameters.copy_from_network()
        if self.cfg.optimizer._target_:  # its initial state may be a copy of the weights
            initial = SharedParameters(copy.deepcopy(self.network), self.cfg.optimizer, worker_count=1)
            self.shared_parameters.load_optimizer_state(initial.get_optimizer_state())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add what a resume needs besides the network, as tensors and plain Python values."""
        checkpoint["training"] = {
            "counters": {name: getattr(self, name) for name in _COUNTER_NAMES},
            "optimizer": self.shared_parameters.get_optimizer_state(),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.network.load_state_dict(checkpoint["network"])
        for name in _COUNTER_NAMES:
            setattr(self, name, checkpoint["training"]["counters"][name])
        self.shared_parameters.copy_from_network()
        self.shared_parameters.load_optimizer_state(checkpoint["training"]["optimizer"])

    def save_extra_files(self, run: RunDirectory, is_final: bool) -> None:
        """Write state that is too large for a checkpoint. If `is_final`, the workers have stopped."""

    def load_extra_files(self, run: RunDirectory) -> None:
        """Read what `save_extra_files` wrote. Called after `on_load_checkpoint`."""

    def create_worker_factory(self, context: WorkerContext) -> Callable[[], RolloutWorker]:
        """Return a picklable function that constructs one worker."""
        return partial(self.create_worker, context)

    def start_workers(self) -> None:
        if self.process_count:
            self.shared_parameters.share_memory()
            self.pool = ProcessPool(self.prepare_worker, self.process_count, self.cfg.trainer.worker_timeout_seconds)
        else:
            self.pool = InlinePool(self.prepare_worker)

    def prepare_worker(self, worker_index: int) -> Callable[[], RolloutWorker]:
        """Count a start or restart of the worker `worker_index`, and return its factory."""
        if self.pool:
            self.worker_restarts += 1
        self.launches += 1
        context = WorkerContext(
            cfg=self.cfg,
            shared_parameters=self.shared_parameters,
            env_count=topology.get_worker_env_count(self.cfg),
            thread_count=topology.get_worker_thread_count(self.cfg),
            worker_index=worker_index,
            launch_index=self.launches,
        )
        return self.create_worker_factory(context)

    def stop_workers(self) -> None:
        if self.pool:
            self.pool.close()
            self.pool = None

    def request_stop(self) -> None:
        """End training once the pending rollouts are complete. Safe in a signal handler."""
        self.trainer.should_stop = True
        if self.pool:
            self.pool.stop_restarting()

    def log(self, name: str, value: Any, *_: Any, **__: Any) -> None:  # type: ignore[override]
        """Add a scalar to the current row of metrics. Lightning's own `log` would not use `env_steps` as the step."""
        self.trainer.callback_metrics[name] = torch.tensor(number := float(value))
        if math.isfinite(number):
            self.logged_values.setdefault(name, []).append(number)

    def configure_optimizers(self) -> None:
        """Return None: the workers step the optimizer, and Lightning would move its state from a GPU to the CPU."""

    def train_dataloader(self) -> Any:
        return repeat(0)

    def on_train_start(self) -> None:
        while self.pool and not self.pool.is_ready and not self.trainer.should_stop:
            self._receive_results()
        self._start_time = time.monotonic() - self.train_seconds

    def on_train_batch_start(self, batch: int, batch_index: int) -> int | None:
        """Lightning ends the epoch if this returns -1."""
        is_epoch_complete = self.is_epoch_complete
        self.is_epoch_complete = False
        return -1 if is_epoch_complete else None

    def training_step(self, batch: int) -> dict[str, list[RolloutResult]]:
        assert self.pool
        self.is_in_training_step = True
        pool = self.pool
        total_steps = self.cfg.total_steps
        results = []
        deadline = time.monotonic() + _TRAINING_STEP_SECONDS
        # No rollout is dispatched beyond an evaluation, so the workers are idle during it.
        dispatch_limit = min(total_steps, self._get_next_multiple(self.cfg.eval.every_steps))
        end_steps = min(dispatch_limit, self._get_next_callback_step())
        while self.env_steps < end_steps and time.monotonic() < deadline and not self.trainer.should_stop:
            while pool.has_capacity:
                if (dispatched_steps := self.env_steps + pool.pending_count * self.rollout_size) >= dispatch_limit:
                    break
                pool.submit_task(dispatched_steps)
            results += self._receive_results()
        if self.env_steps >= total_steps or self.trainer.should_stop:
            results += self.finish_pending_rollouts()
        self.shared_parameters.copy_to_network()
        self.is_in_training_step = False
        return {"results": results}

    def exclude_from_train_time(self, seconds: float) -> None:
        """For `seconds` in which no rollout was pending."""
        self._start_time += seconds

    def finish_pending_rollouts(self) -> list[RolloutResult]:
        """Request a stop, and wait for the rollouts that are already dispatched."""
        self.request_stop()
        results = []
        while self.pool and self.pool.pending_count:
            results += self._receive_results()
        return results

    def _get_next_callback_step(self) -> float:
        """Return the next step at which a snapshot or an image is due, or a row of metrics for the user's callbacks."""
        metrics_interval = self.cfg.logger.every_steps if self.cfg.callbacks else None
        intervals = self.cfg.checkpoint.keep_every_steps, self.cfg.logger.picture_every_steps, metrics_interval
        return min(map(self._get_next_multiple, intervals))

    def _get_next_multiple(self, interval: int | None) -> float:
        return (self.env_steps // interval + 1) * interval if interval else math.inf

    def _receive_results(self) -> list[RolloutResult]:
        assert self.pool
        results = self.pool.collect_results(_TRAINING_STEP_SECONDS)
        for result in results:
            self.env_steps += self.rollout_size
            self.train_seconds = time.monotonic() - self._start_time
            result.env_steps = self.env_steps
            result.seconds = self.train_seconds
            for metrics in result.metrics:
                if "skipped_updates" in metrics:
                    self._count_update(is_skipped=bool(metrics.pop("skipped_updates")))
        return results

    def _count_update(self, is_skipped: bool) -> None:
        self.skipped_updates += is_skipped
        self._consecutive_skip_count = self._consecutive_skip_count + 1 if is_skipped else 0
        if self._consecutive_skip_count > _MAX_CONSECUTIVE_SKIPPED_UPDATES:
            raise UserError(
                f"The loss was not finite in {self._consecutive_skip_count} consecutive updates; none of them was "
                "applied. Check the environment's observations and rewards, or decrease optimizer.lr."
            )
