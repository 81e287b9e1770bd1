"""The table of `attnrl status`: each run's state, progress and score."""

import csv
import os
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from attnrl.errors import UserError
from attnrl.reporting.formats import format_text_table
from attnrl.storage.results import RunResult
from attnrl.storage.run_directory import RunDirectory, find_runs

_COLUMN_ALIGNMENTS = "<<>>><"


class StatusRow(NamedTuple):
    run: str
    state: str
    steps: str = ""
    speed: str = ""
    score: str = ""
    note: str = ""


def print_status(directories: Sequence[Path]) -> None:
    runs = find_runs(directories)
    if not runs:
        raise UserError(f"There are no runs in {', '.join(map(str, directories))}.")
    parent = os.path.commonpath([run.path.absolute().parent for run in runs])
    print(format_status_table([get_status_row(run, os.path.relpath(run.path, parent)) for run in runs]))


def get_status_row(run: RunDirectory, name: str, total_steps: int = 0) -> StatusRow:
    """Return the status of `run`. It is waiting if it finished with fewer steps than `total_steps`."""
    try:
        result = run.get_finished_results().get(total_steps) or run.read_result_if_exists()
    except (UserError, OSError) as error:
        return StatusRow(name, "unreadable", note=str(error))
    if "env_steps" not in result:
        return StatusRow(name, result.get("status", "waiting"), note=result.get("error", ""))
    state = run.get_state(result)
    if state == "finished" and total_steps > result["total_steps"]:
        state = "waiting"
    percentage = min(result["env_steps"] * 100 // max(result["total_steps"], total_steps), 100)
    return StatusRow(
        run=name,
        state=state,
        steps=f"{result['env_steps']:,} ({percentage}%)",
        speed=f"{result.get('steps_per_second', 0):,.0f}",
        score=f"{result['eval']['mean']:.5g}" if state == "finished" else _read_training_score(run),
        note=result.get("error") or _describe_anomalies(result),
    )


def _describe_anomalies(result: RunResult) -> str:
    notes = []
    if "stopped_early" in result:
        notes.append("stopped early")
    if skipped_count := result.get("skipped_updates"):
        notes.append(f"{skipped_count:,} updates skipped")
    return "; ".join(notes)


def _read_training_score(run: RunDirectory) -> str:
    """Return the last score in metrics.csv, as text."""
    if not run.metrics_file.is_file():
        return ""
    try:
        with run.metrics_file.open(newline="", encoding="utf-8-sig") as file:
            complete_lines = (line for line in file if line.endswith("\n"))  # a full disk truncates the last line
            scores = deque((record["score"] for record in csv.DictReader(complete_lines) if record.get("score")), 1)
        return f"{float(scores[0]):.4g} (training)" if scores else ""
    except OSError, ValueError, csv.Error:
        return "unreadable"


def format_status_table(rows: Sequence[StatusRow]) -> str:
    """Return `rows` as aligned text, with a header."""
    header = StatusRow("run", "state", "steps", "steps/s", "score")
    return format_text_table([header, *rows], _COLUMN_ALIGNMENTS)
