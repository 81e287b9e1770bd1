"""The data in assets/: published results, and what is known about the built-in studies."""

import csv
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import yaml

_ASSET_DIRECTORY = files("attnrl.analysis") / "assets"
_RANDOM_AND_HUMAN_FILE = "atari_random_human.csv"


class PublishedResult(NamedTuple):
    agent_name: str
    conditions: str  # the training steps for a score, and the hardware for a timing
    values: dict[str, float]  # by `env_id`


@cache
def _read_study_definitions() -> dict[str, Any]:
    return yaml.safe_load((_ASSET_DIRECTORY / "studies.yaml").read_bytes())


@cache
def _read_rows(file_name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((_ASSET_DIRECTORY / file_name).read_text("utf-8").splitlines()))


def _read_column(file_name: str, column: str) -> dict[str, float]:
    return {row["game"]: float(row[column]) for row in _read_rows(file_name)}


def get_variant_colors() -> dict[str, str]:
    """Return the color name of each known architecture, in the order of tables and legends."""
    return _read_study_definitions()["variant_colors"]


def get_metric_title(metric: str) -> str:
    return _read_study_definitions()["metric_titles"].get(metric, metric)


def get_random_scores() -> dict[str, float]:
    return _read_column(_RANDOM_AND_HUMAN_FILE, "random")


def get_human_scores() -> dict[str, float]:
    return _read_column(_RANDOM_AND_HUMAN_FILE, "human")


def normalize_scores(env_id: str, scores: np.ndarray) -> np.ndarray:
    """Return human-normalized scores: 0 is the random policy and 1 is the human tester."""
    random_score = get_random_scores()[env_id]
    return (scores - random_score) / (get_human_scores()[env_id] - random_score)


def get_published_scores() -> list[PublishedResult]:
    results = [PublishedResult("Random", "", get_random_scores()), PublishedResult("Human", "", get_human_scores())]
    for paper in _read_study_definitions()["published_scores"]:
        scores_by_model: dict[str, dict[str, float]] = defaultdict(dict)
        for row in _read_rows(paper["file"]):
            scores_by_model[row["model"]][row["game"]] = float(row["mean"])
        for model, scores in scores_by_model.items():
            results.append(PublishedResult(f"{model} ({paper['authors']})", paper["total_steps"], scores))
    return results


def get_published_baselines(config: Mapping[str, Any]) -> list[PublishedResult]:
    """Return the scores of other libraries' agents at the `total_steps` and under the protocol of the flat `config`."""
    definitions = _read_study_definitions()["published_baselines"]
    sources = [
        source
        for source, protocol in definitions["protocols"].items()
        if all(config.get(key) == value for key, value in (definitions["common_protocol"] | protocol).items())
    ]
    if config["eval.max_steps"] * config["env.frame_skip"] < config["env.max_frames"]:  # evaluation ends episodes early
        return []
    scores_by_agent: dict[str, dict[str, float]] = defaultdict(dict)
    for row in _read_rows(definitions["file"]):
        if int(row["agent_steps"]) == config["total_steps"] and row["agent"].endswith(
            tuple(f"({name})" for name in sources)
        ):
            seeds = "1 seed" if row["seeds"] == "1" else f"{row['seeds']} seeds"
            measure = ", in training" if row["measure"] == "training" else ""
            scores_by_agent[f"{row['agent']}, {seeds}{measure}"][row["game"]] = float(row["score"])
    return [
        PublishedResult(name, f"{config['total_steps']:,}", scores) for name, scores in sorted(scores_by_agent.items())
    ]


def get_published_timings() -> list[PublishedResult]:
    """Return the milliseconds per environment step."""
    return [
        PublishedResult(
            f"{model} ({paper['authors']})",
            f"{paper['authors']} used {paper['hardware']}",
            _read_column(paper["file"], model),
        )
        for paper in _read_study_definitions()["published_timings"]
        for model in _read_rows(paper["file"])[0]
        if model != "game"
    ]
