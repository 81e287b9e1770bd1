"""The runs in some directories, divided into suites of comparable runs and the runs that are excluded."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from attnrl.analysis.evaluations import Condition
from attnrl.analysis.references import get_variant_colors
from attnrl.analysis.runs import Run, describe_invalid_score, get_run_names, group_runs, load_run
from attnrl.analysis.settings import EQUALIZED_SUFFIX, get_protocol_overrides
from attnrl.analysis.variants import assign_variants
from attnrl.errors import UserError
from attnrl.storage.results import RunResult
from attnrl.storage.run_directory import RunDirectory, find_runs

PRIMARY_METRICS = "score", "area"  # each contrast is tested on these

_MAX_TITLE_ENV_COUNT = 3


class ExcludedRun(NamedTuple):
    name: str
    state: str
    reason: str


@dataclass
class Suite:
    """The finished runs of one protocol, which includes `total_steps`. Nothing is pooled across suites."""

    runs: list[Run]
    condition: Condition = ()  # of `attnrl eval`, if the scores are from there
    training_suite: Suite | None = None  # of a condition: also the runs that were not evaluated under it

    @property
    def primary_metrics(self) -> tuple[str, ...]:
        return ("score",) if self.condition else PRIMARY_METRICS

    @property
    def total_steps(self) -> int:
        return int(self.runs[0].result["total_steps"])

    @property
    def is_atari(self) -> bool:
        return self.runs[0].settings["env.backend"] == "ale"

    @property
    def has_reference_scores(self) -> bool:
        """Published scores are of agents that were trained and evaluated on the same Atari game."""
        return self.is_atari and not self.condition

    @property
    def protocol_overrides(self) -> list[str]:
        return get_protocol_overrides(self.runs[0].settings)

    @property
    def title(self) -> str:
        envs = ", ".join(map(self.get_env_title, self.env_ids))
        if len(self.env_ids) > _MAX_TITLE_ENV_COUNT:
            envs = f"{len(self.env_ids)} environments"
        title = f"{envs}, {self.total_steps:,} steps"
        if self.protocol_overrides:
            title += f" ({' '.join(self.protocol_overrides)})"
        return f"{title}, evaluated with {' '.join(self.condition)}" if self.condition else title

    @cached_property
    def env_ids(self) -> list[str]:
        return sorted({run.env_id for run in self.runs})

    @cached_property
    def variants(self) -> dict[str, list[Run]]:
        return group_runs(self.runs, lambda run: run.variant)

    @property
    def representatives(self) -> list[Run]:
        """One run of each variant."""
        return [runs[0] for runs in self.variants.values()]

    @cached_property
    def run_groups(self) -> dict[tuple[str, str], list[Run]]:
        """The runs of each (`env_id`, variant) that has any, sorted by `env_id`."""
        return group_runs(sorted(self.runs, key=lambda run: run.env_id), lambda run: (run.env_id, run.variant))

    @cached_property
    def extra_metrics(self) -> list[str]:
        """The final metrics that only some algorithms and tasks have."""
        return sorted({name for run in self.runs for name in run.final_metrics}.difference(PRIMARY_METRICS))

    def get_env_title(self, env_id: str) -> str:
        """Return the name that papers use, such as StarGunner for star_gunner."""
        return env_id.title().replace("_", "") if self.is_atari else env_id.removeprefix("attnrl/")

    def get_runs(self, env_id: str, variant: str) -> list[Run]:
        return self.run_groups.get((env_id, variant), [])

    def count_unevaluated_runs(self, env_id: str, variant: str) -> int:
        """Return the number of finished runs that have no evaluation under `condition`."""
        return len((self.training_suite or self).get_runs(env_id, variant)) - len(self.get_runs(env_id, variant))

    def get_final_values(self, env_id: str, variant: str, metric: str = "score") -> np.ndarray:
        """Return one value for each seed that has `metric`."""
        runs = self.get_runs(env_id, variant)
        return np.array([run.final_metrics[metric] for run in runs if metric in run.final_metrics])


@dataclass
class Study:
    suites: list[Suite]
    excluded_runs: list[ExcludedRun]

    @property
    def runs(self) -> list[Run]:
        return [run for suite in self.suites for run in suite.runs]

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(run.variant for run in self.runs))

    def format_variants(self) -> str:
        return ", ".join(map(repr, self.variants)) or "none yet"


def find_required_runs(directories: Sequence[Path]) -> list[RunDirectory]:
    """Return the runs in or below `directories`, and raise a `UserError` if there are none."""
    if run_directories := find_runs(directories):
        return run_directories
    raise UserError(
        f"There are no runs in {', '.join(map(str, directories))}. Name a directory that `attnrl train` wrote."
    )


def load_study(directories: Sequence[Path], total_steps: Collection[int] = ()) -> Study:
    """Load each run's latest finished result, and its earlier ones at `total_steps` or at another run's latest."""
    names = get_run_names(find_required_runs(directories))
    runs, excluded_runs = _load_finished_runs(names, total_steps)
    suites, duplicates = create_suites(runs)
    for duplicate, original in duplicates:
        reason = f"the same config and seed as {names[original.directory]}"
        excluded_runs.append(ExcludedRun(names[duplicate.directory], "duplicate", reason))
    return Study(suites, sorted(excluded_runs))


def create_suites(runs: Sequence[Run]) -> tuple[list[Suite], list[tuple[Run, Run]]]:
    """Return the suite of each protocol, and each omitted duplicate with the run that it repeats."""
    assign_variants(runs)
    suites = []
    duplicates = []
    for protocol_runs in group_runs(runs, lambda run: run.protocol).values():
        unique_runs = []
        for copies in group_runs(protocol_runs, lambda run: (run.env_id, run.variant, run.seed)).values():
            original, *others = sorted(copies, key=lambda run: run.is_stopped_early)  # a complete run is preferred
            unique_runs.append(original)
            duplicates += [(run, original) for run in others]
        suites.append(Suite(sorted(unique_runs, key=_get_sort_key)))
    suites.sort(key=lambda suite: (suite.env_ids, suite.total_steps, split_numbers(" ".join(suite.protocol_overrides))))
    return suites, duplicates


def _load_finished_runs(
    names: dict[RunDirectory, str], total_steps: Collection[int]
) -> tuple[list[Run], list[ExcludedRun]]:
    excluded_runs = []
    finished_results = {}  # by directory and `total_steps`
    for directory, name in names.items():
        try:
            finished_results[directory] = directory.get_finished_results()
            result = directory.read_result()
            if (state := directory.get_state(result)) != "finished":
                excluded_runs.append(ExcludedRun(name, state, _describe_progress(result)))
        except (UserError, OSError) as error:
            excluded_runs.append(ExcludedRun(name, "unreadable", str(error).strip()))

    selected_steps = {*total_steps, *(max(results) for results in finished_results.values() if results)}
    runs = []
    for directory, results in finished_results.items():
        for step_count in sorted(selected_steps & results.keys()):
            try:
                run = load_run(directory, results[step_count])
            except UserError as error:
                excluded_runs.append(ExcludedRun(names[directory], "unreadable", str(error).strip()))
                continue
            if reason := describe_invalid_score(run):
                excluded_runs.append(ExcludedRun(names[directory], "failed", reason))
            else:
                runs.append(run)
    return runs, excluded_runs


def _describe_progress(result: RunResult) -> str:
    progress = "at its start"
    if "env_steps" in result:
        progress = f"at {result['env_steps']:,} of {result['total_steps']:,} steps"
    return f"{progress}: {result['error']}" if result.get("error") else progress


def _get_sort_key(run: Run) -> tuple[Any, ...]:
    """Controls precede their treatments."""
    known_names = list(get_variant_colors())
    names = run.architecture.removesuffix(EQUALIZED_SUFFIX), run.settings["model.memory"]
    ranks = [known_names.index(name) if name in known_names else len(known_names) for name in names]
    label = split_numbers(run.variant.replace(EQUALIZED_SUFFIX, ""))
    return ranks, label, not run.architecture.endswith(EQUALIZED_SUFFIX), run.env_id, run.seed


def split_numbers(text: str) -> list[str | float]:
    """Return the key of the natural order, in which 64 precedes 128."""
    tokens = re.split(r"(\d+(?:\.\d+)?(?:e[-+]\d+)?)", text)
    return [float(token) if index % 2 else token for index, token in enumerate(tokens)]
