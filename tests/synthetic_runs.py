"""Run directories with real configs and synthetic scores, for the report's tests and its benchmark."""

import copy
import json
import zlib
from dataclasses import asdict
from functools import cache

import numpy as np
import yaml
from support import build_config

from attnrl.storage.results import RESULT_FORMAT
from attnrl.storage.run_directory import RunDirectory

STEPS_PER_SECOND = 2000


@cache
def _build_settings(overrides):
    return asdict(build_config(overrides))


def create_synthetic_run(
    parent_directory,
    overrides,
    seed,
    score,
    env_id=None,
    noise=0.0,
    episode_count=100,
    config_values=(),
    **result_fields,
):
    """Write a finished run whose training score rises linearly from 0 to `score` at `total_steps`.

    Args:
        config_values: Config values by dotted key, which are set without Hydra and without validation.
        result_fields: These replace fields of result.json. No episode is logged after `env_steps`.
    """
    settings = copy.deepcopy(_build_settings(overrides)) | {"seed": seed}
    for key, value in (dict(config_values) | {"env.id": env_id or settings["env"]["id"]}).items():
        section, _, name = key.rpartition(".")
        (settings[section] if section else settings)[name] = value
    config_text = yaml.dump(settings, Dumper=yaml.CSafeDumper, sort_keys=False)
    digest = zlib.crc32(config_text.encode())
    rng = np.random.default_rng(digest)
    score += noise * rng.normal()
    total_steps = settings["total_steps"]
    env_steps = result_fields.get("env_steps", total_steps + 80)  # the last rollout overshoots
    episode_steps = np.arange(1, episode_count + 1) * total_steps // max(episode_count, 1)
    episode_scores = score * episode_steps / total_steps + noise * rng.normal(size=episode_count)
    rows = [
        f"{step},{step / STEPS_PER_SECOND},{episode_score:.7g},1000\n"
        for step, episode_score in zip(episode_steps.tolist(), episode_scores.tolist(), strict=True)
        if step <= env_steps
    ]
    result = {
        "format": RESULT_FORMAT,
        "status": "finished",
        "variant": f"{settings['attention']['name']} {overrides}",
        "id": f"{digest:012x}",
        "total_steps": total_steps,
        "env_steps": env_steps,
        "train_seconds": env_steps / STEPS_PER_SECOND,
        "steps_per_second": STEPS_PER_SECOND,
        "parameters": 452_007,
        "flops": 18_700_000,
        "hardware": {"cpu": "synthetic", "cores": 2, "gpu": None},
        "eval": {"mean": score, "std": 0.0, "scores": [score] * 30, "cut_short": [False] * 30, "means": {}},
    }
    run = RunDirectory(parent_directory / f"{digest:08x},seed={seed}")
    run.path.mkdir(parents=True)
    (run.path / "config.yaml").write_text(config_text)
    (run.path / "result.json").write_text(json.dumps(result | result_fields))
    run.episodes_file.write_text("env_steps,seconds,score,length\n" + "".join(rows))
    return run


def add_synthetic_evaluation(run, score, env_values=(), episode_count=30, eval_values=(), **fields):
    """Write the file of `attnrl eval` for the final weights of `run`, with `score` in every episode.

    Args:
        env_values: The `env.*` keys that differ from training, by name. `eval_values` has the `eval.*` keys.
        fields: These replace fields of the file.
    """
    config = run.read_config()
    protocol = config["eval"] | {"seed": 1} | dict(eval_values) | {"env": config["env"] | dict(env_values)}
    evaluation = {"env_steps": run.read_result()["env_steps"], "mean": score, "std": 0.0, "protocol": protocol}
    return run.add_evaluation("eval", evaluation | {"scores": [score] * episode_count} | fields)


def add_synthetic_eval_curve(run, scores):
    """Write an eval_curve.csv with `scores` at equal intervals of the steps of `run`."""
    env_steps = run.read_result()["env_steps"]
    rows = [f"{env_steps * number // len(scores)},{score},0,30\n" for number, score in enumerate(scores, 1)]
    run.eval_curve_file.write_text("env_steps,mean,std,episodes\n" + "".join(rows))


def get_early_stop_fields(env_steps):
    """Return the fields of result.json for a run that `trainer.max_time` stopped at `env_steps`."""
    return {"env_steps": env_steps, "stopped_early": {"callbacks": {}, "max_time": "00:00:01:00"}}
