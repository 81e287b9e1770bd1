"""The files that `attnrl eval` adds to a run, and the conditions under which they measure it."""

import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from attnrl.analysis.settings import format_value, is_condition_key
from attnrl.config.identity import flatten_settings
from attnrl.storage.run_directory import RunDirectory

log = logging.getLogger(__name__)

type Condition = tuple[str, ...]  # the KEY=VALUE pairs that differ from training


@dataclass(kw_only=True)
class Evaluation:
    """The content of one evaluations/eval-N.json."""

    env_steps: int  # of the evaluated weights
    seed: int
    changed_values: dict[str, Any]  # by dotted key: those of the protocol that differ from training
    module_digests: dict[str, str]
    episode_count: int
    truncated_count: int
    metrics: dict[str, float]  # the mean of `score` and of each other episode metric
    std: float

    @property
    def condition(self) -> Condition:
        return tuple(f"{key}={format_value(value)}" for key, value in sorted(self.changed_values.items()))


def load_evaluations(directory: RunDirectory, config: Mapping[str, Any]) -> list[Evaluation]:
    """Return the evaluations of the run with the flat `config`, the oldest first."""
    return list(parse_evaluation_files(directory, "eval", partial(_parse_evaluation, config)))


def parse_evaluation_files[Value](
    directory: RunDirectory, kind: str, parse: Callable[[dict[str, Any]], Value]
) -> Iterator[Value]:
    """Yield the result of `parse` for each evaluations/`kind`-N.json, and warn of a file that is corrupt."""
    for path in sort_numerically(filter(Path.is_file, directory.evaluation_directory.glob(f"{kind}-*.json"))):
        try:
            yield parse(json.loads(path.read_bytes()))
        except (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            warn_of_corrupt_file(path, error)


def sort_numerically(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: int(re.sub(r"\D", "", path.stem) or 0))


def warn_of_corrupt_file(path: Path, error: Exception) -> None:
    log.warning("The results exclude %s, which is corrupt: %r", path, error)


def _parse_evaluation(config: Mapping[str, Any], content: dict[str, Any]) -> Evaluation:
    protocol = content["protocol"]
    values = {key: None for key in config if key.startswith("env.options.")}  # an evaluation may delete an option
    values |= flatten_settings({"env": protocol.pop("env"), "eval": protocol})
    if not (math.isfinite(content["mean"]) and content["scores"]):
        raise ValueError(f"Its score is {content['mean']}, over {len(content['scores'])} episodes.")
    metrics = content.get("means", {}) | {"score": content["mean"]}
    return Evaluation(
        env_steps=int(content["env_steps"]),
        seed=int(protocol["seed"]),
        changed_values={
            key: value for key, value in values.items() if value != config.get(key) and is_condition_key(key)
        },
        module_digests={name: str(digest) for name, digest in content.get("code", {}).items()},
        episode_count=len(content["scores"]),
        truncated_count=sum(content.get("cut_short", [])),
        metrics={name: float(value) for name, value in metrics.items()},
        std=float(content["std"]),
    )


def merge_repeats(repeats: Sequence[Evaluation]) -> Evaluation:
    """Pool the episodes of the evaluations of one condition, which are ordered by age.

    Only those of the newest code count. An `eval.seed` repeats its episodes, so each one counts once.
    """
    newest = repeats[-1]
    unique = {item.seed: item for item in repeats if item.module_digests == newest.module_digests}.values()
    weights = [item.episode_count for item in unique]
    metrics = {name: fmean([item.metrics.get(name, 0) for item in unique], weights) for name in newest.metrics}
    variance = fmean([item.std**2 + (item.metrics["score"] - metrics["score"]) ** 2 for item in unique], weights)
    return replace(
        newest,
        episode_count=sum(weights),
        truncated_count=sum(item.truncated_count for item in unique),
        metrics=metrics,
        std=math.sqrt(variance),
    )
