"""Grouping runs into variants: the runs that differ only in their environment and seed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import PurePosixPath

from attnrl.analysis.labels import create_labels
from attnrl.analysis.runs import Run, group_runs
from attnrl.analysis.settings import ENV_DEPENDENT_KEYS, HARDWARE_DEPENDENT_KEYS, get_architecture_key, is_variant_key

_MAX_SEED_OCCURRENCES = 8  # in one path; each doubles the number of its templates


def assign_variants(runs: Iterable[Run]) -> None:
    """Set the `variant` and `variant_settings` of each run."""
    # The defaults differ between Atari, other images and vectors, and that alone must not appear in a label.
    families = group_runs(runs, lambda run: (run.settings["env.backend"], get_architecture_key(run.settings)))
    for family in families.values():
        _add_code_settings(family)
        swept_keys = _find_swept_keys(family)
        all_keys = dict.fromkeys(key for run in family for key in run.settings)
        variant_keys = [key for key in all_keys if is_variant_key(key, swept_keys)]
        for group in _group_by_settings(family, [key for key in variant_keys if key != "init_from"]).values():
            _replace_init_paths(group)
        groups = _group_by_settings(family, variant_keys)
        for (items, group), label in zip(groups.items(), create_labels(list(map(dict, groups))), strict=True):
            for run in group:
                run.variant = label
                run.variant_settings = dict(items)


def _group_by_settings(runs: Iterable[Run], keys: Sequence[str]) -> dict[tuple[tuple[str, str], ...], list[Run]]:
    return group_runs(runs, lambda run: tuple((key, run.settings[key]) for key in keys if key in run.settings))


def _add_code_settings(runs: Sequence[Run]) -> None:
    """Add a key for each module of which `runs` used several versions, so that those are different variants."""
    digests = defaultdict(set)
    for run in runs:
        for module_name, digest in run.module_digests.items():
            digests[module_name].add(digest)
    for run in runs:
        for module_name, digest in run.module_digests.items():
            if len(digests[module_name]) > 1:
                run.settings[f"code.{module_name}"] = digest


def _find_swept_keys(runs: Sequence[Run]) -> list[str]:
    """Return the keys with automatic defaults whose differences among `runs` define variants."""

    def has_several_values(key: str, group: Sequence[Run]) -> bool:
        return len({run.settings.get(key) for run in group}) > 1

    # An explicit override distinguishes a sweep from a change of hardware.
    swept_keys = [
        key
        for key in HARDWARE_DEPENDENT_KEYS
        if has_several_values(key, runs) and any(run.has_override(key) for run in runs)
    ]
    by_algorithm = group_runs((run for run in runs if run.is_asynchronous), lambda run: run.settings["algo.name"])
    if any(has_several_values("algo.workers", group) for group in by_algorithm.values()):
        swept_keys.append("algo.workers")
    by_task = group_runs(runs, lambda run: (run.env_id, run.protocol))
    by_task_and_algorithm = group_runs(runs, lambda run: (run.env_id, run.protocol, run.settings["algo.name"]))
    for key in ENV_DEPENDENT_KEYS:
        groups = by_task_and_algorithm.values() if key.startswith("algo.") else by_task.values()
        if any(has_several_values(key, group) for group in groups):
            swept_keys.append(key)
    return swept_keys


def _replace_init_paths(runs: Sequence[Run]) -> None:
    """Replace each `init_from` by its template, such as `source/seed=${seed}`, that matches the most seeds.

    A path is also its own template, so runs that all start from `source/seed=1` stay one variant.
    """
    run_templates = [(run, _list_path_templates(run)) for run in runs if run.settings["init_from"] != "null"]
    matching_seeds = defaultdict(set)
    for run, templates in run_templates:
        for template in templates:
            matching_seeds[template].add(run.seed)
    for run, templates in run_templates:
        run.settings["init_from"] = max(templates, key=lambda template: len(matching_seeds[template]))


def _list_path_templates(run: Run) -> list[str]:
    """Return `init_from` with each subset of the occurrences of the run's seed replaced, the empty subset first."""
    path = str(PurePosixPath(run.settings["init_from"]))
    prefix, *segments = re.split(rf"(?<!\d){run.seed}(?!\d)", path, maxsplit=_MAX_SEED_OCCURRENCES)
    choices = [(f"{run.seed}{segment}", f"${{seed}}{segment}") for segment in segments]
    return [prefix + "".join(parts) for parts in product(*choices)]
