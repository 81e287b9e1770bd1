"""From a command's overrides to the settings and the run directory of each job."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from attnrl.config.identity import NON_IDENTITY_KEYS, get_run_name
from attnrl.errors import UserError
from attnrl.storage.run_directory import RunDirectory
from attnrl.sweeps import hydra_compat
from attnrl.sweeps.composition import to_plain_settings
from attnrl.sweeps.overrides import get_experiment_choices, get_task_overrides, normalize_override, parse_override
from attnrl.sweeps.progress import track_jobs

MAX_JOB_COUNT = 10_000


@dataclass(frozen=True)
class Job:
    run: RunDirectory
    settings: dict[str, Any]
    config_name: str | None
    overrides: list[str]
    has_default_name: bool  # False if the user chose the run directory

    @classmethod
    def from_config(cls, cfg: DictConfig, *directory_keys: str) -> Job:
        """The values of `directory_keys` are the components of the run directory's path."""
        overrides = get_task_overrides(cfg)
        with hydra_compat.use_hydra_config(cfg):
            path = Path(*(str(OmegaConf.select(cfg, key)) for key in directory_keys))
            settings = to_plain_settings(cfg)
            default_name = get_run_name(get_experiment_choices(overrides, cfg), cfg.seed)
        return cls(RunDirectory(path), settings, cfg.hydra.job.config_name, overrides, path.name == default_name)


def has_basic_sweeper(hydra_config: Any) -> bool:
    """Return whether the jobs are known in advance. An adaptive sweeper, such as Optuna's, chooses them as it runs."""
    return hydra_config.sweeper._target_.endswith("BasicSweeper")


def expand_sweep(config: DictConfig) -> list[Job]:
    """Return the jobs that the basic sweeper will launch."""
    parameters = config.hydra.sweeper.params or {}
    for key, values in parameters.items():  # in place, so that the sweeper reads the same values
        parameters[key] = normalize_override(f"{key}={values}").partition("=")[2]
    arguments = [*(f"{key}={values}" for key, values in parameters.items()), *get_task_overrides(config)]
    overrides = OverridesParser.create(GlobalHydra.instance().config_loader()).parse_overrides(arguments)
    _validate_job_count(overrides)
    jobs: dict[Path, Job] = {}
    for cfg in _compose_jobs(config, hydra_compat.expand_overrides(overrides)):
        job = Job.from_config(cfg, "hydra.sweep.dir", "hydra.sweep.subdir")
        if (other := jobs.setdefault(job.run.path.resolve(), job)) is not job:
            differences = sorted(set(job.overrides) ^ set(other.overrides)) or job.overrides
            raise UserError(
                f"Two jobs have the same run directory {job.run.path}: {' and '.join(differences)}. "
                f"Sweep only over distinct experiments: {', '.join(NON_IDENTITY_KEYS[1:])} do not define one. "
                "To compare their values, give each its own study=NAME."
            )
    if not jobs:
        raise UserError(f"The sweep {' '.join(get_task_overrides(config))} has no jobs.")
    return list(jobs.values())


def _validate_job_count(overrides: list[Override]) -> None:
    """Count without expanding the sweep, which could exhaust the memory."""
    counts = {}
    for override in overrides:  # those of the command line replace those of `hydra.sweeper.params`
        values = override.sweep_string_iterator() if override.is_discrete_sweep() else [None]
        counts[override.get_key_element()] = sum(1 for _ in islice(values, MAX_JOB_COUNT + 1))
    if math.prod(counts.values()) > MAX_JOB_COUNT:
        keys = " × ".join(key for key, count in counts.items() if count > 1)
        raise UserError(f"The sweep over {keys} has more than {MAX_JOB_COUNT:,} jobs, which is the limit. Split it.")


def _compose_jobs(config: DictConfig, job_overrides: list[list[str]]) -> Iterator[DictConfig]:
    """Yield each job's config, which is valid until the next iteration.

    Composition is slow, so jobs that differ only in scalar values use one config, in which those are assigned.
    """
    loader: Any = GlobalHydra.instance().config_loader()
    assignable_keys = _get_assignable_keys(job_overrides[0] if job_overrides else [], loader.repository.group_exists)
    configs: dict[tuple[str | None, ...], DictConfig] = {}
    for job_index, arguments in enumerate(track_jobs(job_overrides, "composing")):
        overrides = [parse_override(argument) for argument in arguments]
        assignments = {
            override.key_or_group: override.value()
            for override in overrides
            if override.key_or_group in assignable_keys and not isinstance(override.value(), list | dict)
        }
        cache_key = tuple(override.input_line for override in overrides if override.key_or_group not in assignments)
        if (cfg := configs.get(cache_key)) is None:
            cfg = configs[cache_key] = loader.load_sweep_config(config, arguments)
        else:
            for key, value in assignments.items():
                OmegaConf.update(cfg, key, value)
            hydra_compat.record_task_overrides(cfg, overrides)
        cfg.hydra.job.id = cfg.hydra.job.num = job_index
        yield cfg


def _get_assignable_keys(arguments: list[str], is_group: Callable[[str], bool]) -> set[str]:
    """Return the keys whose value is set by exactly one of `arguments`, so that their order does not matter."""
    overrides = [override for override in map(parse_override, arguments) if not is_group(override.key_or_group)]
    prefixes = [f"{override.key_or_group}." for override in overrides]
    return {
        override.key_or_group
        for override, prefix in zip(overrides, prefixes, strict=True)
        if not (override.is_delete() or override.is_hydra_override())
        and sum(prefix.startswith(other) or other.startswith(prefix) for other in prefixes) == 1
    }
