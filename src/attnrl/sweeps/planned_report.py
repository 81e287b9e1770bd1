"""The contrasts that the report of a sweep will have, and which of them can reach a verdict."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from attnrl.analysis.comparison import plan_comparisons, select_tested_envs
from attnrl.analysis.confounds import describe_confounds
from attnrl.analysis.contrasts import Contrast
from attnrl.analysis.runs import create_run
from attnrl.analysis.study import PRIMARY_METRICS, Suite
from attnrl.analysis.verdicts import run_hypothesis_tests
from attnrl.errors import UserError
from attnrl.reporting.formats import to_printable
from attnrl.storage.run_directory import find_runs
from attnrl.sweeps.overrides import parse_override

if TYPE_CHECKING:
    from attnrl.sweeps.job_validation import PlannedJob

log = logging.getLogger(__name__)

_MAX_SIMULATED_SEED_COUNT = 15  # with a p-value of 1e-8, which no correction makes insignificant


@dataclass
class PlannedContrast:
    suite: Suite
    contrast: Contrast
    seed_counts: dict[str, tuple[int, int]]  # of the treatment and the control, in each `env_id` that is tested
    confounds: str  # why no number of seeds gives a verdict
    min_seed_count: int = 0  # for any verdict; 0 if it has enough

    @property
    def name(self) -> str:
        return f"{self.contrast.treatment} against {self.contrast.control}"

    @property
    def is_tested(self) -> bool:
        return bool(self.seed_counts) and not self.confounds

    @property
    def obstacle(self) -> str:
        """Why it cannot reach a verdict, or an empty string if it can."""
        if not self.seed_counts:
            return "the variants have no common environment"
        return f"it needs at least {self.min_seed_count} seeds" if self.min_seed_count else self.confounds


class PlannedReport(NamedTuple):
    jobs_by_variant: dict[str, list[PlannedJob]]
    contrasts: list[PlannedContrast]  # of the suites that have a job
    test_count: int  # that Holm's correction covers


def plan_report(directory: Path, jobs: Sequence[PlannedJob]) -> PlannedReport:
    """The report also covers the runs that earlier commands have finished in `directory`."""
    # `study` defines no variant, so it can identify the job of a run.
    jobs_by_id = {f"/{index}": planned for index, planned in enumerate(jobs)}
    entries = [
        (asdict(planned.plan.cfg) | {"study": job_id}, " ".join(["", *planned.job.overrides]))
        for job_id, planned in jobs_by_id.items()
    ]
    is_strict = any(parse_override(override).key_or_group == "contrasts" for override in jobs[0].job.overrides)
    comparisons = plan_comparisons([*entries, *_read_other_runs(directory, jobs)], is_strict)
    contrasts = [
        PlannedContrast(suite, contrast, _count_seeds(suite, contrast), describe_confounds(suite, contrast))
        for suite, suite_contrasts in ((comparison.suite, comparison.contrasts) for comparison in comparisons)
        for contrast in suite_contrasts
    ]
    tests = [planned for planned in contrasts if planned.is_tested for _ in PRIMARY_METRICS]
    for planned, verdict in zip(tests, run_hypothesis_tests(list(map(_create_separated_samples, tests))), strict=True):
        planned.min_seed_count = verdict.required_seed_count

    jobs_by_variant = defaultdict(list)
    suite_titles = set()
    for suite in (comparison.suite for comparison in comparisons):
        for run in suite.runs:
            if planned_job := jobs_by_id.get(run.config["study"]):
                jobs_by_variant[run.variant].append(planned_job)
                suite_titles.add(suite.title)
    contrasts = [planned for planned in contrasts if planned.suite.title in suite_titles]
    return PlannedReport(jobs_by_variant, contrasts, len(tests))


def warn_about_impossible_verdicts(directory: Path, jobs: Sequence[PlannedJob]) -> None:
    """Warn before a launch. This imports neither pandas nor SciPy's statistics, which would delay it."""
    if any(planned.is_blocked for planned in jobs):
        return
    contrasts = plan_report(directory, jobs).contrasts  # also validates the key `contrasts`
    impossible = [planned for planned in contrasts if planned.obstacle]
    if impossible and not all(planned.plan.is_finished for planned in jobs):
        example = max(impossible, key=lambda planned: planned.min_seed_count)
        summary = f"{len(impossible)} of this sweep's {len(contrasts)} contrasts cannot reach a verdict"
        if len(impossible) == len(contrasts):
            summary = "This sweep cannot reach any verdict"
        log.warning(to_printable(f"{summary}. For {example.name}, {example.obstacle}. See `attnrl plan`."))


def _read_other_runs(directory: Path, jobs: Sequence[PlannedJob]) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield the config and the `variant` of each finished run that is not one of `jobs`."""
    job_paths = {(planned.equivalent_run or planned.job.run).path.resolve() for planned in jobs}
    for run in find_runs([directory]) if directory.is_dir() else []:
        with suppress(UserError, OSError, KeyError, ValueError, TypeError, AttributeError):  # the report excludes it
            if run.path.resolve() not in job_paths and (results := run.get_finished_results()):
                config = run.read_config() | {"study": "", "total_steps": max(results)}
                create_run(run, config, result := results[max(results)])  # validates it
                yield config, str(result.get("variant", ""))


def _count_seeds(suite: Suite, contrast: Contrast) -> dict[str, tuple[int, int]]:
    pairs = {env_id: [suite.get_runs(env_id, variant) for variant in contrast] for env_id in suite.env_ids}
    return {
        env_id: (len(treatment), len(control)) for env_id, (treatment, control) in select_tested_envs(pairs).items()
    }


def _create_separated_samples(planned: PlannedContrast) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the scores that are most in favor of a verdict: every treatment run outscores every control run."""
    counts = np.minimum(list(planned.seed_counts.values()), _MAX_SIMULATED_SEED_COUNT)
    return [np.ones(count) for count in counts[:, 0]], [np.zeros(count) for count in counts[:, 1]]
