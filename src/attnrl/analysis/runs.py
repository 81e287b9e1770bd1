"""The analysis data of one run: its settings, result, curves and final metrics."""

import csv
import math
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from attnrl.analysis.curves import Curves, compute_curves, compute_fluctuation, read_episodes, read_eval_curve
from attnrl.analysis.evaluations import Evaluation, load_evaluations, warn_of_corrupt_file
from attnrl.analysis.settings import Settings, get_architecture_key, is_protocol_key, to_settings
from attnrl.config.identity import flatten_settings
from attnrl.config.migrations import migrate_config
from attnrl.errors import UserError
from attnrl.storage.csv_log import describe_row_count_mismatch
from attnrl.storage.results import RunResult
from attnrl.storage.run_directory import RunDirectory

_REQUIRED_KEYS = (
    "env.backend",
    "env.id",
    "algo.name",
    "algo.workers",
    "optimizer.name",
    "model.name",
    "logger.name",
    "precision",
)


@dataclass(kw_only=True)
class Run:
    directory: RunDirectory
    config: dict[str, Any]  # by dotted key, with the stored types
    settings: Settings
    result: RunResult
    seed: int
    curves: Curves = field(default_factory=dict)
    eval_curve: Curves = field(default_factory=dict)  # of `eval.every_steps`
    evaluations: list[Evaluation] = field(default_factory=list)  # of a finished run, from `attnrl eval`
    final_metrics: dict[str, float] = field(default_factory=dict)  # of a finished run: `score`, `area` and the others
    variant: str = ""
    variant_settings: Settings = field(default_factory=dict)  # the settings that define the variant

    @property
    def env_id(self) -> str:
        return self.settings["env.id"]

    @property
    def architecture(self) -> str:
        """The name of the attention or, for vector observations, of the model."""
        return self.settings[get_architecture_key(self.settings)]

    @property
    def control(self) -> str | None:
        """The control that the attention declares. An equalized run has none, and neither has a run on vectors."""
        is_attention = get_architecture_key(self.settings) == "attention.name"
        return self.config["attention.control"] if is_attention and not self.config["attention.equalize"] else None

    @cached_property
    def protocol(self) -> frozenset[tuple[str, str]]:
        return frozenset((key, value) for key, value in self.settings.items() if is_protocol_key(key))

    @property
    def module_digests(self) -> dict[str, str]:
        """The digest of each of the user's modules."""
        return self.result.get("code", {})

    @property
    def is_stopped_early(self) -> bool:
        return "stopped_early" in self.result

    @property
    def is_asynchronous(self) -> bool:
        """Whether `algo.workers` counts processes, and so affects learning."""
        return self.settings["algo.asynchronous"] == "true"

    @property
    def env_count(self) -> int:
        worker_count = int(self.settings["algo.workers"]) if self.is_asynchronous else 1
        return max(worker_count, 1) * int(self.settings["algo.envs_per_worker"])

    def has_override(self, key: str) -> bool:
        """Return whether the run's command sets `key`."""
        return f" {key}=" in self.result.get("variant", "")


def group_runs[Key: Hashable](runs: Iterable[Run], get_key: Callable[[Run], Key]) -> dict[Key, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[get_key(run)].append(run)
    return dict(groups)


def get_run_names(run_directories: Sequence[RunDirectory]) -> dict[RunDirectory, str]:
    """Return each path relative to the common parent directory."""
    parent = os.path.commonpath([directory.path.absolute().parent for directory in run_directories])
    return {directory: os.path.relpath(directory.path, parent) for directory in run_directories}


def create_run(directory: RunDirectory, stored_config: Mapping[str, Any], result: RunResult) -> Run:
    """Return a run with its settings, and without curves or metrics. `result` has `total_steps`."""
    config = flatten_settings(migrate_config(stored_config) | {"total_steps": result["total_steps"]})
    if missing_keys := [key for key in _REQUIRED_KEYS if key not in config]:
        raise KeyError(missing_keys[0])
    return Run(
        directory=directory, config=config, settings=to_settings(config), result=result, seed=int(config["seed"])
    )


def load_run(directory: RunDirectory, result: RunResult) -> Run:
    """Load the run of `result`, which has `total_steps` and `env_steps`. No class of the config is imported.

    Raises:
        UserError: A file of the run is missing or corrupt.
    """
    try:
        run = create_run(directory, directory.read_config(), result)
        _validate_result(run)
        if directory.episodes_file.is_file():
            run.curves = _read_curves(run)
        run.eval_curve = _load_eval_curve(run)
        if result["status"] == "finished":
            run.final_metrics = _compute_final_metrics(run)
            run.evaluations = load_evaluations(directory, run.config)
    except KeyError as error:
        raise UserError(f"Its config.yaml or result.json has no key {error}.") from None
    except (OSError, ValueError, TypeError, AttributeError, OverflowError) as error:
        raise UserError(str(error)) from None
    return run


def describe_invalid_score(run: Run) -> str:
    """Return why a finished run counts as failed, or an empty string if it has no such score."""
    score = run.final_metrics.get("score", 0)
    return "" if math.isfinite(score) else f"its evaluation score is {score}"


def _validate_result(run: Run) -> None:
    """Reject here what the tables would fail on, so that one corrupt run does not abort the report."""
    result = run.result
    texts = [result.get("variant", ""), run.control or "", *run.config["contrasts"], *run.module_digests.values()]
    is_valid = all(isinstance(text, str) for text in texts) and run.env_count > 0
    if result["status"] == "finished":
        evaluation = result["eval"]
        numbers: list[Any] = [
            result["train_seconds"],
            result["parameters"],
            result.get("flops") or 0,
            evaluation.get("std", 0),
        ]
        numbers += [*evaluation.get("means", {}).values(), *evaluation.get("lengths", [])]
        numbers += evaluation.get("cut_short", [])
        is_valid &= all(isinstance(number, int | float) for number in numbers)
        is_valid &= isinstance(result["hardware"], dict) and result["env_steps"] > 0
    if not is_valid:
        raise ValueError("A field of its config.yaml or result.json has the wrong type or value.")


def _read_curves(run: Run) -> Curves:
    result = run.result
    episodes = read_episodes(run.directory.episodes_file, result["env_steps"])
    if result["status"] == "finished":
        _validate_episode_count(run, run.directory.episodes_file, episodes)
    return compute_curves(episodes, result["total_steps"], result["env_steps"])


def _load_eval_curve(run: Run) -> Curves:
    """No verdict depends on the curve, so a corrupt file does not exclude `run`."""
    path = run.directory.eval_curve_file
    try:
        return read_eval_curve(path, run.result["env_steps"]) if path.is_file() else {}
    except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
        warn_of_corrupt_file(path, error)
        return {}


def _validate_episode_count(run: Run, path: Path, episodes: dict[str, Any]) -> None:
    """Raise a `UserError` if the episodes.csv of a finished `run` is incomplete."""
    result = run.result
    evaluation = result["eval"]
    steps = episodes["env_steps"]
    if "episode_count" in result:
        if len(steps) != result["episode_count"]:
            raise UserError(describe_row_count_mismatch(path, len(steps), result["episode_count"]))
    elif len(steps) and "lengths" in evaluation and not any(evaluation.get("cut_short", [])):
        # Without a count, the evidence is that no env ends an episode for twice the longest recorded episode.
        max_length = max(episodes["length"].max(), *evaluation["lengths"])
        if result["env_steps"] - steps[-1] > 2 * max_length * run.env_count:
            raise UserError(
                f"{path} ends at step {steps[-1]:,.0f} of {result['env_steps']:,}. Restore it, or delete it."
            )


def _compute_final_metrics(run: Run) -> dict[str, float]:
    evaluation = run.result["eval"]
    metrics = evaluation.get("means", {}) | {"score": evaluation["mean"]}
    if run.curves and not run.is_stopped_early:  # these are defined over all of `total_steps`
        metrics["area"] = run.curves["score"].mean()
        if "mean_q" in run.curves:
            metrics["q_swing"] = compute_fluctuation(run.curves["mean_q"])
    return metrics
