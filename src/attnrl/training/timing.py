"""The cost of a run, from a trial: a few seconds of the real runner, whose weights and files are discarded."""

import copy
import gc
import io
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from statistics import fmean, linear_regression
from time import monotonic
from typing import Any

import numpy as np
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger

from attnrl.config import topology
from attnrl.config.schema import Config
from attnrl.envs import make_vector_env
from attnrl.inference.evaluation import evaluate_network
from attnrl.networks import Network
from attnrl.runtime.signals import StopRequest
from attnrl.storage.run_directory import RunDirectory
from attnrl.training.plan import RunPlan
from attnrl.training.runner import TrainingRunner
from attnrl.training.validation import validate_config

_TRAINING_SECONDS = 4.0
_EVALUATION_SECONDS = 1.5
_MIN_ROLLOUT_COUNT = 3  # timed, of each worker
_MAX_COLLECTION_ROLLOUT_COUNT = 32  # before a trial's first update
_RANDOM_POLICY_SECONDS = 1.0
_MAX_EPISODE_SECONDS = 5.0  # a longer episode counts with its length so far

type _Timeline = list[tuple[int, float]]  # `env_steps` and the seconds of training, after each rollout


@dataclass(kw_only=True)
class RunCost:
    fixed_seconds: float  # from the job's start to its end, without training steps and evaluation
    collection_step_seconds: float  # of a step before `algo.learning_starts`
    learning_step_seconds: float
    evaluation_setup_seconds: float
    evaluation_step_seconds: float
    episode_length: float  # in evaluation

    def estimate_seconds(self, plan: RunPlan, episode_length: float | None = None) -> float:
        """Return the duration of the job that completes `plan`. `episode_length` replaces the trial's."""
        cfg = plan.cfg
        start_step = cfg.total_steps - plan.remaining_steps
        evaluation_steps = cfg.eval.episodes * min(episode_length or self.episode_length, cfg.eval.max_steps)
        if cfg.eval.round_steps:
            evaluation_steps = cfg.eval.rounds * cfg.eval.round_steps
        evaluation_count = 1
        if interval := cfg.eval.every_steps:
            evaluation_count += (cfg.total_steps - 1) // interval - start_step // interval
        evaluation_seconds = self.evaluation_setup_seconds + evaluation_steps * self.evaluation_step_seconds
        training_seconds = self.estimate_training_seconds(cfg, start_step, cfg.total_steps)
        return self.fixed_seconds + training_seconds + evaluation_count * evaluation_seconds

    def estimate_training_seconds(self, cfg: Config, start_step: int, end_step: int) -> float:
        collection_steps = max(min(_get_learning_start(cfg), end_step) - start_step, 0)
        learning_steps = end_step - start_step - collection_steps
        return collection_steps * self.collection_step_seconds + learning_steps * self.learning_step_seconds


class _TimelineCallback(Callback):
    """Records each rollout, and stops training once it has timed enough of those that include updates."""

    def __init__(self, cfg: Config) -> None:
        self.collection_timeline: _Timeline = []
        self.learning_timeline: _Timeline = []
        self._learning_start = _get_learning_start(cfg)
        self._min_rollout_count = (_MIN_ROLLOUT_COUNT + 1) * _get_worker_count(cfg)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self.network: Network = module.network
        for result in outputs["results"]:
            is_learning = result.env_steps > self._learning_start
            timeline = self.learning_timeline if is_learning else self.collection_timeline
            timeline.append((result.env_steps, result.seconds))
        timeline = self.learning_timeline
        if len(timeline) >= self._min_rollout_count and timeline[-1][1] - timeline[0][1] >= _TRAINING_SECONDS:
            module.request_stop()


class _TrialRunner(TrainingRunner):
    def __init__(self, cfg: Config, run: RunDirectory, stop_request: StopRequest) -> None:
        super().__init__(RunPlan(cfg, {}), run, cfg.attention.name, stop_request, show_progress=False)
        self.timeline_callback = _TimelineCallback(cfg)

    def _create_trainer(self, callbacks: list[Callback], logger: Logger | None) -> Trainer:
        return super()._create_trainer([*callbacks, self.timeline_callback], logger)


def warm_up_process(cfg: Config, run: RunDirectory, stop_request: StopRequest) -> int:
    """Do what only a process's first job does, such as imports and starting the fork server. Return the steps taken."""
    _run_trial(replace(_create_trial_config(cfg), total_steps=1), run, stop_request)
    return run.read_result()["env_steps"]


def measure_run_cost(cfg: Config, run: RunDirectory, stop_request: StopRequest) -> RunCost:
    """Run a trial of `cfg` in the temporary directory `run`."""
    trial_cfg = _create_trial_config(cfg)
    start_time = monotonic()
    callback = _run_trial(trial_cfg, run, stop_request)
    trial_seconds = monotonic() - start_time
    end_step, training_seconds = (callback.learning_timeline or callback.collection_timeline)[-1]

    def fit_step_seconds(timeline: _Timeline) -> float:
        timeline = timeline[_get_worker_count(cfg) :]  # a worker's first rollout allocates memory and packs weights
        return linear_regression(*zip(*timeline, strict=True)).slope if timeline[1:] else training_seconds / end_step

    setup_seconds, step_seconds, episode_length = _time_evaluation(callback.network, cfg, stop_request)
    cost = RunCost(
        fixed_seconds=trial_seconds,
        collection_step_seconds=fit_step_seconds(callback.collection_timeline),
        learning_step_seconds=fit_step_seconds(callback.learning_timeline),
        evaluation_setup_seconds=setup_seconds,
        evaluation_step_seconds=step_seconds,
        episode_length=episode_length,
    )
    cost.fixed_seconds = max(trial_seconds - cost.estimate_training_seconds(trial_cfg, 0, end_step), 0)
    return cost


def _get_learning_start(cfg: Config) -> int:
    """Return the steps that an algorithm with a replay buffer collects before its first update."""
    return min(getattr(cfg.algo, "learning_starts", 0), getattr(cfg.algo, "replay_size", 0))


def _get_worker_count(cfg: Config) -> int:
    return max(topology.get_process_count(cfg), 1)


def _create_trial_config(cfg: Config) -> Config:
    """A trial uploads nothing, and omits the user's callbacks and logger, whose effects could outlast it."""
    cfg = copy.deepcopy(cfg)
    cfg.callbacks = {}
    cfg.trainer.max_time = None
    cfg.eval = replace(cfg.eval, episodes=1, max_steps=1, round_steps=None, every_steps=None)
    cfg.logger.log_checkpoint = False
    if cfg.logger.mode != "disabled":
        cfg.logger.mode = "offline"
    if cfg.logger._target_:
        cfg.logger = replace(cfg.logger, name="none", _target_=None, options={})
    max_steps = _MAX_COLLECTION_ROLLOUT_COUNT * topology.get_worker_env_count(cfg) * cfg.algo.rollout_steps
    if _get_learning_start(cfg) > max_steps:
        vars(cfg.algo).update(learning_starts=max_steps)
    return cfg


def _run_trial(cfg: Config, run: RunDirectory, stop_request: StopRequest) -> _TimelineCallback:
    with redirect_stdout(io.StringIO()), run.acquire_lock():
        validate_config(cfg)
        runner = _TrialRunner(cfg, run, stop_request)
        runner()
    callback = runner.timeline_callback
    del runner
    gc.collect()  # as after a job
    return callback


class _EvaluationTimeoutError(Exception):
    pass


def _time_evaluation(network: Network, cfg: Config, stop_request: StopRequest) -> tuple[float, float, float]:
    """Return the seconds of the setup and of a step, and the mean episode length."""
    start_time = monotonic()
    timeline: _Timeline = []
    step_count = 0

    def record_batch(_: object, observations: np.ndarray) -> np.ndarray:
        nonlocal step_count
        stop_request.raise_if_requested()
        timeline.append((step_count, monotonic()))
        if timeline[-1][1] - timeline[0][1] > _EVALUATION_SECONDS:
            raise _EvaluationTimeoutError
        step_count += len(observations)
        return observations

    lengths = []
    with suppress(_EvaluationTimeoutError):
        lengths = evaluate_network(network, cfg, cfg.trainer.cores or 1, record_batch)["lengths"]
    step_seconds = (monotonic() - timeline[0][1]) / step_count
    # An incomplete evaluation has seen only the shortest episodes.
    length = fmean(lengths) if lengths else max(_measure_random_episode_length(cfg), step_count / cfg.eval.episodes)
    return timeline[0][1] - start_time, step_seconds, length


def _measure_random_episode_length(cfg: Config) -> float:
    rng = np.random.default_rng(0)
    lengths = [0]
    with make_vector_env(cfg.env, [0]) as env:
        start_time = monotonic()
        while monotonic() - start_time < (_RANDOM_POLICY_SECONDS if lengths[1:] else _MAX_EPISODE_SECONDS):
            lengths[-1] += 1
            if env.step(env.spec.sample_actions(rng, env.observations)).ended[0]:
                lengths.append(0)
    return fmean(lengths[:-1] or lengths)
