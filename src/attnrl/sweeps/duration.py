"""A sweep's duration on this host, from trials that run as concurrently as its jobs would."""

import heapq
import io
import random
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict, astuple, fields
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from hydra.core.global_hydra import GlobalHydra
from joblib import Parallel, delayed

from attnrl.config.identity import flatten_settings
from attnrl.config.parsing import parse_config
from attnrl.envs.watchdog import enforce_env_timeout
from attnrl.runtime.signals import StopRequest
from attnrl.runtime.user_modules import enable_working_directory_imports
from attnrl.storage.run_directory import RunDirectory
from attnrl.sweeps import sweep
from attnrl.sweeps.job_validation import PlannedJob
from attnrl.sweeps.parallel import get_job_process
from attnrl.sweeps.preview import SweepPreview

if TYPE_CHECKING:
    from attnrl.training.timing import RunCost

_MAX_TRIALS_PER_PROCESS = 6
_AGENT_SECTIONS = "model", "attention", "algo", "precision"


class DurationEstimate(NamedTuple):
    total_seconds: float  # from the jobs' launch to the end of the report
    job_seconds: dict[RunDirectory, float]
    timed_config_count: int
    config_count: int  # that differ in cost


def estimate_duration(preview: SweepPreview, episode_lengths: Mapping[str, float]) -> DurationEstimate:
    """`episode_lengths` are those of trained agents by `env_id`, where they are known."""
    jobs = preview.pending_jobs
    process_count = preview.concurrent_job_count or 1
    cost_keys = [_get_cost_key(planned, *_AGENT_SECTIONS, "env", "trainer", "logger") for planned in jobs]
    # The longest job of each key is the one whose trial does not end early.
    representatives = dict(sorted(zip(cost_keys, jobs, strict=True), key=lambda item: item[1].plan.cfg.total_steps))
    timed_keys = _select_timed_keys(representatives, _MAX_TRIALS_PER_PROCESS * process_count)
    with TemporaryDirectory(prefix="attnrl-plan-", ignore_cleanup_errors=True) as directory:
        timed_jobs = [representatives[key] for key in timed_keys]
        startup_seconds, timed_costs = _run_trials(timed_jobs, process_count, Path(directory))
        report_seconds = _time_report(Path(directory) / "trials")

    costs = dict(zip(timed_keys, timed_costs, strict=True))
    agent_keys = {key: _get_cost_key(planned, *_AGENT_SECTIONS) for key, planned in representatives.items()}
    for key in representatives.keys() - costs.keys():
        agent_costs = [costs[timed_key] for timed_key in timed_keys if agent_keys[timed_key] == agent_keys[key]]
        costs[key] = _average_costs(agent_costs or timed_costs)
    composition_seconds = _time_composition(preview)
    job_seconds = {
        planned.job.run: composition_seconds
        + costs[key].estimate_seconds(planned.plan, episode_lengths.get(planned.plan.cfg.env.id))
        for key, planned in zip(cost_keys, jobs, strict=True)
    }
    durations = [job_seconds.get(planned.job.run, composition_seconds) for planned in preview.jobs]
    total_seconds = startup_seconds + compute_makespan(durations, process_count) + report_seconds
    return DurationEstimate(total_seconds, job_seconds, len(timed_keys), len(representatives))


def compute_makespan(durations: Sequence[float], process_count: int) -> float:
    """Return when the last job ends, if each starts as soon as a process is free."""
    end_times = [0.0] * process_count
    for duration in durations:
        heapq.heapreplace(end_times, end_times[0] + duration)
    return max(end_times)


def _get_cost_key(planned: PlannedJob, *sections: str) -> str:
    """Real-valued hyperparameters, such as `algo.gamma`, do not change the cost unless they count steps."""
    values = flatten_settings({name: value for name, value in asdict(planned.plan.cfg).items() if name in sections})
    return repr(
        {
            key: value
            for key, value in values.items()
            if not (key.startswith("algo.") and isinstance(value, float) and "steps" not in key)
        }
    )


def _select_timed_keys(jobs: Mapping[str, PlannedJob], max_count: int) -> list[str]:
    """Return a random sample of the keys of `jobs` that covers as many agents as possible."""
    keys = random.Random(0).sample(list(jobs), len(jobs))
    one_per_agent = {_get_cost_key(jobs[key], *_AGENT_SECTIONS): key for key in keys}
    return list(dict.fromkeys([*one_per_agent.values(), *keys]))[:max_count]


def _run_trials(jobs: Sequence[PlannedJob], process_count: int, directory: Path) -> tuple[float, list[RunCost]]:
    """Return the seconds that a process takes to start, and the cost of each of `jobs`.

    Trials are repeated until all processes have equally many, since concurrent jobs slow each other down.
    """
    trial_count = len(jobs) + -len(jobs) % process_count
    trials = {}
    for trial_index, planned in enumerate(islice(cycle(jobs), trial_count)):
        settings = asdict(planned.plan.cfg)  # a plain dict needs none of the user's modules
        settings["seed"] = trial_index
        settings["trainer"]["cores"] = planned.job.settings["trainer"].get("cores")
        trials[trial_index] = settings
    start_time = monotonic()
    results = Parallel(process_count, backend="loky", batch_size=1)(
        delayed(_run_process_trials)(dict(islice(trials.items(), index, None, process_count)), directory)
        for index in range(process_count)
    )
    costs = [results[index % process_count][1][index // process_count] for index in range(trial_count)]
    startup_seconds = max(fmean(ready_time for ready_time, _ in results) - start_time, 0)
    return startup_seconds, [_average_costs(costs[index :: len(jobs)]) for index in range(len(jobs))]


def _run_process_trials(trials: Mapping[int, dict[str, Any]], directory: Path) -> tuple[float, list[RunCost]]:
    """Return when this process would have begun its first job if it had no first-time costs, and each trial's cost."""
    from attnrl.runtime.hardware import get_cpu_count
    from attnrl.training.timing import measure_run_cost, warm_up_process  # a job imports Lightning only now

    enable_working_directory_imports()
    job_process = get_job_process()
    stop_request = job_process.stop_request if job_process else StopRequest()
    configs = {trial_index: parse_config(settings) for trial_index, settings in trials.items()}
    for cfg in configs.values():
        cfg.trainer.cores = cfg.trainer.cores or (job_process.core_count if job_process else get_cpu_count())
    first_index, first_cfg = next(iter(configs.items()))
    try:
        with enforce_env_timeout(first_cfg.trainer.worker_timeout_seconds, lambda: stop_request.signal_number):
            step_count = warm_up_process(first_cfg, RunDirectory(directory / str(first_index)), stop_request)
            warm_up_end_time = monotonic()
            costs = [
                measure_run_cost(cfg, RunDirectory(directory / "trials" / str(trial_index)), stop_request)
                for trial_index, cfg in configs.items()
            ]
    finally:
        if not job_process:
            stop_request.restore_handlers()
    repeated_seconds = costs[0].fixed_seconds + costs[0].estimate_training_seconds(first_cfg, 0, step_count)
    return warm_up_end_time - repeated_seconds, costs


def _average_costs(costs: Sequence[RunCost]) -> RunCost:
    means = map(fmean, zip(*map(astuple, costs), strict=True))
    return type(costs[0])(**{field.name: mean for field, mean in zip(fields(costs[0]), means, strict=True)})


def _time_composition(preview: SweepPreview) -> float:
    """Return the seconds in which Hydra composes a job's config."""
    start_time = monotonic()
    GlobalHydra.instance().config_loader().load_sweep_config(preview.config, preview.jobs[0].job.overrides)
    return monotonic() - start_time


def _time_report(directory: Path) -> float:
    """A report's time is mostly imports and figures, so that of the trials stands for that of the sweep."""
    start_time = monotonic()
    with redirect_stdout(io.StringIO()):
        sweep.write_report(sweep.Sweep(output_directory=directory, is_multirun=True))
    return monotonic() - start_time
