"""What the W&B run of a run directory contains. A stored config is read as plain data, and never parsed or resolved."""

import csv
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from attnrl.config.migrations import migrate_config
from attnrl.errors import UserError
from attnrl.loggers.wandb_settings import MAX_NAME_LENGTH
from attnrl.storage.csv_log import describe_format_error
from attnrl.storage.files import validate_contained
from attnrl.storage.run_directory import RunDirectory

type Row = dict[str, float]
type MediaPaths = dict[tuple[str, int], Path]  # by history key and `env_steps`

VIDEO_KEY = "attention_video"
EVAL_CURVE_KEY = "eval_curve/mean"
CONDITION_PREFIX = "condition/"  # of the summary keys for the results of `attnrl eval`

_MEDIA_KEYS = {".png": "attention", ".mp4": VIDEO_KEY}
_EVALUATION_STATISTICS = "mean", "std", "max"


@dataclass(frozen=True, kw_only=True)
class RunContent:
    run_id: str
    fields: dict[str, Any]  # arguments of `wandb.init`
    summary: dict[str, Any]
    rows: list[Row]
    has_metrics_file: bool  # if not, `rows` are computed from episodes.csv
    eval_curve_rows: list[Row]
    media_paths: MediaPaths
    checkpoint_path: Path | None  # if it is to be uploaded


def create_run_fields(config: Mapping[str, Any], run_id: str, variant: str) -> dict[str, Any]:
    """Return the arguments of `wandb.init` that describe the run. For None, the client reads its `WANDB_*` variable."""
    env_id = config["env"]["id"]
    return {
        "name": f"{variant} {env_id} seed={config['seed']}",
        "group": str(config["study"])[:MAX_NAME_LENGTH],
        "tags": config["logger"].get("tags") or None,
        "notes": config["logger"].get("notes"),
        "config": {**config, "variant": variant, "game": env_id, "run_id": run_id},
    }


def merge_remote_fields(fields: dict[str, Any], remote_run: Any) -> dict[str, Any]:
    """Return `fields` with the user's edits in W&B. Configured tags and notes apply only if W&B has not had them."""
    remote_logger = remote_run.config.get("logger")
    previous = remote_logger if isinstance(remote_logger, dict) else {}
    new_tags = [tag for tag in fields["tags"] or () if tag not in previous.get("tags", ())]
    new_notes = fields["notes"] if fields["notes"] != previous.get("notes") else None
    # A sweep over a group, such as `attention`, has the option's name in place of that section.
    swept_groups = {
        key: value
        for key, value in remote_run.config.items()
        if isinstance(value, str) and isinstance(fields["config"].get(key), dict)
    }
    return fields | {
        "name": remote_run.name or fields["name"],
        "group": remote_run.group or fields["group"],
        "tags": list(dict.fromkeys([*remote_run.tags, *new_tags])) or None,
        "notes": new_notes or remote_run.notes,
        "config": fields["config"] | swept_groups,
    }


def get_video_path(run: RunDirectory, env_steps: int) -> Path:
    return run.path / "pictures" / f"step={env_steps}.mp4"


def find_media(run: RunDirectory) -> MediaPaths:
    return {
        (_MEDIA_KEYS[path.suffix], int(match[1])): path
        for path in sorted((run.path / "pictures").glob("step=*"))
        if path.suffix in _MEDIA_KEYS and (match := re.fullmatch(r"step=([0-9]+)", path.stem)) and path.is_file()
    }


def create_summary(evaluation_metrics: Mapping[str, Any], env_steps: int, status: str) -> dict[str, Any]:
    """A missing evaluation metric is None, which overwrites the value from before a run was continued."""
    empty_metrics = {f"eval_{name}": None for name in _EVALUATION_STATISTICS}
    return {**empty_metrics, **evaluation_metrics, "env_steps": env_steps, "status": status}


def read_run_content(run: RunDirectory) -> RunContent:
    """Raises `UserError` if a file of `run` is corrupt, or is a symbolic link to a file outside `run`."""
    media_paths = find_media(run)
    media_names = [f"pictures/{path.name}" for path in media_paths.values()]
    csv_names = "metrics.csv", "episodes.csv", "eval_curve.csv"
    validate_contained(run.path, "result.json", "config.yaml", *csv_names, *media_names)
    result = run.read_result()
    try:
        run_id = result["id"]
        if not re.fullmatch(r"\w{1,48}", run_id, re.ASCII):
            raise UserError(f"{run.path / 'result.json'} is corrupt: id={run_id!r} is not a run id.")
        config = json.loads(json.dumps(migrate_config(run.read_config()), default=str))  # the types that W&B returns
        has_metrics_file = run.metrics_file.is_file()
        if has_metrics_file:
            rows = _read_rows(run.metrics_file)
        else:
            rows = _compute_episode_means(run.episodes_file, config["logger"]["every_steps"])
        evaluation: Mapping[str, Any] = result.get("eval", {})
        metrics = {f"eval_{name}": evaluation.get(name) for name in _EVALUATION_STATISTICS}
        # After a kill, result.json is older than the last row.
        env_steps = max([result["env_steps"], *(int(row["env_steps"]) for row in rows[-1:])])
        return RunContent(
            run_id=run_id,
            fields=create_run_fields(config, run_id, result["variant"]),
            summary=create_summary(metrics, env_steps, run.get_state(result)),
            rows=rows,
            has_metrics_file=has_metrics_file,
            eval_curve_rows=_read_eval_curve(run.eval_curve_file),
            media_paths=media_paths,
            checkpoint_path=_find_checkpoint(run) if config["logger"].get("log_checkpoint") and evaluation else None,
        )
    except KeyError as error:
        raise UserError(f"config.yaml or result.json is corrupt: it has no field {error}.") from None


def _find_checkpoint(run: RunDirectory) -> Path | None:
    validate_contained(run.path, str(run.last_checkpoint.relative_to(run.path)))
    return run.last_checkpoint if run.last_checkpoint.is_file() else None


def _read_eval_curve(path: Path) -> list[Row]:
    rows = _read_rows(path) if path.is_file() else []
    return [{"env_steps": row["env_steps"], EVAL_CURVE_KEY: row["mean"]} for row in rows if "mean" in row]


def _read_rows(path: Path) -> list[Row]:
    """Return the rows in order of `env_steps`, without empty values and without a row that a kill left incomplete."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            header, *lines = csv.reader(file)
        if header[0] != "env_steps":
            raise UserError(describe_format_error(path))
        if lines and len(lines[-1]) < len(header):
            lines.pop()
        rows = [
            {name: _parse_number(text) for name, text in zip(header, line, strict=True) if text}
            for line in lines
            if any(line)
        ]
        return sorted(rows, key=lambda row: row["env_steps"])
    except ValueError, LookupError, csv.Error:
        raise UserError(describe_format_error(path)) from None


def _parse_number(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() else value


def _compute_episode_means(episodes_file: Path, interval_steps: int) -> list[Row]:
    """Return one row for every `interval_steps` in which an episode ended, with the columns of metrics.csv."""
    episodes = _read_rows(episodes_file) if episodes_file.is_file() else []
    rows = []
    for _, group in groupby(episodes, lambda episode: (episode["env_steps"] - 1) // interval_steps):
        interval_episodes = list(group)
        row: Row = {}
        for name, last_value in interval_episodes[-1].items():
            if name in ("env_steps", "seconds"):
                row[name] = last_value
            else:
                column = name if name == "score" else f"game_{name}"
                row[column] = fmean(episode[name] for episode in interval_episodes if name in episode)
        rows.append(row)
    return rows
