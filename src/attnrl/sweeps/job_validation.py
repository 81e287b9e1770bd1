"""Planning and validating all jobs of a command before the first one starts."""

import logging
from dataclasses import dataclass, replace
from functools import partial

from attnrl.config.attention_keys import get_unused_keys
from attnrl.config.parsing import parse_config
from attnrl.config.schema import Config
from attnrl.config.topology import get_min_core_count
from attnrl.envs.probe import clear_probe_cache
from attnrl.envs.watchdog import EnvTimeoutError
from attnrl.storage.run_directory import RunDirectory
from attnrl.sweeps.expansion import Job
from attnrl.sweeps.explicit_keys import get_explicit_keys
from attnrl.sweeps.override_validation import validate_eval_overrides
from attnrl.sweeps.progress import track_jobs
from attnrl.training.disk_usage import DiskUsage, estimate_disk_usage
from attnrl.training.equivalent_runs import EquivalentRunFinder
from attnrl.training.fingerprint import compute_fingerprint, get_edited_modules
from attnrl.training.memory_usage import MemoryUsage
from attnrl.training.plan import RunPlan, plan_run
from attnrl.training.validation import get_config_warnings, validate_config, validate_hyperparameters

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class PlannedJob:
    job: Job
    plan: RunPlan
    equivalent_run: RunDirectory | None = None  # an existing run of the same experiment, under another name
    is_blocked: bool = False  # its environment timed out, so it is validated only when it starts
    max_run_count: int = 0  # of such runs that fit in memory; 0 if it is finished or runs on another host
    # These three are set unless it is finished or blocked.
    parameter_count: int = 0
    memory_bytes: float = 0  # with its process's libraries
    disk_usage: DiskUsage = DiskUsage(0, 0)  # noqa: RUF009 (it is immutable)

    @property
    def core_count(self) -> int:
        return self.job.settings["trainer"].get("cores") or get_min_core_count(self.plan.cfg)


class JobValidator:
    """Caches what jobs have in common, so use a new validator for each command."""

    def __init__(self, on_this_host: bool = True) -> None:
        self._on_this_host = on_this_host
        self._new_run_configs: dict[str, Config] = {}  # by the settings other than the seed
        self._blocked_envs: list[object] = []  # their settings
        self._warnings: set[str] = set()

    def validate_jobs(self, jobs: list[Job]) -> list[PlannedJob]:
        """Raise a `UserError` if any of `jobs` cannot train. Otherwise find each one's equivalent run, if any."""
        clear_probe_cache()
        finder = EquivalentRunFinder()
        claimed_paths = {job.run.path.resolve() for job in jobs}
        planned_jobs = []
        for job in track_jobs(jobs, "planning"):
            validate_eval_overrides(job.settings, job.overrides)
            if not (plan := self._plan_unless_blocked(job, is_only_job=len(jobs) == 1)):
                unresolved_plan = RunPlan(parse_config(job.settings), {})
                planned_jobs.append(PlannedJob(job=job, plan=unresolved_plan, is_blocked=True, max_run_count=len(jobs)))
                continue
            planned = PlannedJob(job=job, plan=plan)
            existing = finder.find_run(job.run, planned.plan.cfg) if job.has_default_name else None
            if existing and existing.path.resolve() not in claimed_paths:
                claimed_paths.add(existing.path.resolve())
                planned = PlannedJob(job=job, plan=self._plan_job(job, existing), equivalent_run=existing)
            self._warn_about_existing_run(planned.plan)
            planned_jobs.append(planned)
        self._validate_configs(
            [planned for planned in planned_jobs if not (planned.plan.is_finished or planned.is_blocked)]
        )
        self._warn_about_worker_counts(planned_jobs)
        return planned_jobs

    def _plan_unless_blocked(self, job: Job, is_only_job: bool) -> RunPlan | None:
        """Return None if the environment of `job` times out, which must not end the other jobs."""
        if job.settings.get("env") in self._blocked_envs:
            return None
        try:
            return self._plan_job(job, job.run)
        except EnvTimeoutError as error:
            if is_only_job:
                raise
            log.warning("%s: %s The sweep continues.", job.run.path.name, error)
            self._blocked_envs.append(job.settings["env"])
            return None

    def _plan_job(self, job: Job, run: RunDirectory) -> RunPlan:
        create_plan = partial(plan_run, job.settings, run, partial(get_explicit_keys, job.config_name, job.overrides))
        seed = job.settings.get("seed")
        if run.path.exists() or type(seed) is not int or seed < 0:  # `plan_run` rejects an invalid seed
            return create_plan()
        if (key := repr(job.settings | {"seed": None})) not in self._new_run_configs:
            self._new_run_configs[key] = create_plan().cfg
        return RunPlan(replace(self._new_run_configs[key], seed=seed), {})

    def _validate_configs(self, planned_jobs: list[PlannedJob]) -> None:
        """Jobs with the same network are validated consecutively, so that it is built once and then freed."""
        keyed_jobs = [(_get_network_key(planned), planned) for planned in planned_jobs]
        keyed_jobs.sort(key=lambda keyed_job: keyed_job[0])
        usage: MemoryUsage | None = None
        previous_key = None
        for key, planned in track_jobs(keyed_jobs, "validating"):
            cfg = planned.plan.cfg
            if usage is None or key != previous_key:
                usage = None  # frees the previous network before the free memory is measured
                usage = validate_config(cfg, self._on_this_host, is_new_run=_is_new_run(planned))
            elif replace(cfg, seed=usage.cfg.seed) != usage.cfg:
                usage = validate_hyperparameters(cfg, usage.network, self._on_this_host)
            previous_key = key
            planned.max_run_count = usage.get_max_run_count() if self._on_this_host else 0
            planned.parameter_count = sum(parameter.numel() for parameter in usage.network.parameters())
            planned.memory_bytes = usage.job_bytes
            planned.disk_usage = estimate_disk_usage(cfg, usage.network)
            for message in get_config_warnings(cfg):
                self._warn_once(message)

    def _warn_about_existing_run(self, plan: RunPlan) -> None:
        unused_keys = get_unused_keys(plan.cfg.attention._target_)
        if values := [f"{key}={value}" for key, value in plan.inherited_values.items() if key not in unused_keys]:
            self._warn_once(
                f"An existing run keeps {', '.join(values)} from its config.yaml. A new run would not get these values."
            )
        stored_fingerprint = plan.previous_result.get("code")
        if stored_fingerprint and (edited := get_edited_modules(stored_fingerprint, compute_fingerprint(plan.cfg))):
            self._warn_once(
                f"The code of {', '.join(edited)} has changed since an existing run used it. Runs of different code "
                "are not pooled and get no verdict. To train them again, use another study=NAME."
            )

    def _warn_about_worker_counts(self, planned_jobs: list[PlannedJob]) -> None:
        algorithms = [
            planned.plan.cfg.algo
            for planned in planned_jobs
            if planned.plan.cfg.algo.asynchronous and not planned.is_blocked
        ]
        worker_counts = {(algo.name, algo.workers) for algo in algorithms}
        is_explicit = any("algo.workers=" in override for override in planned_jobs[0].job.overrides)
        if len(worker_counts) > len(dict(worker_counts)) and not is_explicit:
            self._warn_once(
                "These jobs differ in algo.workers, so they will get no verdict. Set algo.workers=0 for all."
            )

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning(message)


def _is_new_run(planned: PlannedJob) -> bool:
    return not (planned.equivalent_run or planned.job.run).has_checkpoint()


def _get_network_key(planned: PlannedJob) -> str:
    """Return all that `validate_config` reads, except for the algorithm's and the optimizer's hyperparameters."""
    cfg = planned.plan.cfg
    algo = planned.plan.cfg.algo
    sections = cfg.env, cfg.model, cfg.attention, cfg.trainer, cfg.logger, cfg.callbacks, cfg.init_from
    head = algo.learns_q_values, algo.has_value_head, algo.keeps_recurrent_state
    return repr((sections, type(algo), algo.supports_gpu, algo.supports_batch_norm, head, _is_new_run(planned)))
