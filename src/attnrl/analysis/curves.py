"""Learning curves: the training episodes of a run, averaged in equal bins of `total_steps`."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from attnrl.analysis.statistics import Estimate, compute_standard_error
from attnrl.errors import UserError
from attnrl.storage.csv_log import describe_format_error

if TYPE_CHECKING:  # pandas is slow to import, and planning a sweep needs none
    import pandas as pd

BIN_COUNT = 50
AXIS_COLUMNS = "env_steps", "seconds"
_REQUIRED_COLUMNS = "env_steps", "seconds", "score", "length"

type Curves = dict[str, np.ndarray]  # by column of episodes.csv, each [BIN_COUNT], or shorter if the run is incomplete


def read_episodes(path: Path, env_steps: int) -> dict[str, np.ndarray]:
    """Return the columns of episodes.csv for the rows up to `env_steps`, sorted by step."""
    import pandas as pd

    try:
        table = pd.read_csv(path, keep_default_na=False, na_values="nan", low_memory=False)
    except ValueError:
        raise UserError(describe_format_error(path)) from None
    if "env_steps" not in table:
        raise UserError(describe_format_error(path))
    if missing_names := [name for name in _REQUIRED_COLUMNS if name not in table]:
        raise UserError(f"{path} has no column {missing_names[0]}. Restore its header.")
    if table["length"].iloc[-1:].eq("").any():  # a kill has truncated the last row
        table = table.iloc[:-1]
    columns = {name: _parse_column(path, table, name) for name in table.columns if not name.startswith("Unnamed")}
    is_kept = (columns["env_steps"] <= env_steps) & np.isfinite(columns["seconds"] + columns["length"])
    indices = np.flatnonzero(is_kept)[np.argsort(columns["env_steps"][is_kept], kind="stable")]
    return {name: values[indices] for name, values in columns.items()}


def _parse_column(path: Path, table: pd.DataFrame, name: str) -> np.ndarray:
    """An empty field is NaN in an optional column, and in an empty row."""
    import pandas as pd

    fields = table[name]
    if pd.api.types.is_numeric_dtype(fields):
        return fields.to_numpy(float)
    values = pd.to_numeric(fields, errors="coerce")
    is_optional = (name not in _REQUIRED_COLUMNS) | table.eq("").all(axis="columns")
    if (is_invalid := values.isna() & fields.notna() & ~(fields.eq("") & is_optional)).any():
        row_index = int(is_invalid.argmax())
        content = repr(fields.iloc[row_index]) if fields.iloc[row_index] else "no value"
        raise UserError(f"{path}: line {row_index + 2} has {content} for {name}, which must be a number.")
    return values.to_numpy(float)


def compute_curves(episodes: dict[str, np.ndarray], total_steps: int, env_steps: int) -> Curves:
    """Return the curves up to the bin that contains `env_steps`. They are empty if no training episode ended.

    A bin in which no episode ended is interpolated, or has the value of the nearest bin.
    """
    columns = {name: values for name, values in episodes.items() if name != "length"}
    steps = columns.pop("env_steps")
    seconds = columns.pop("seconds")
    bin_count = min(math.ceil(env_steps * BIN_COUNT / total_steps), BIN_COUNT)
    centers = np.minimum((np.arange(bin_count) + 0.5) * total_steps / BIN_COUNT, env_steps)
    bin_indices = ((steps - 1) * BIN_COUNT // total_steps).clip(0, bin_count - 1).astype(int)  # a rollout may overshoot
    curves = {}
    for name, values in columns.items():
        if (is_finite := np.isfinite(values)).any():
            counts = np.bincount(bin_indices[is_finite], minlength=bin_count)
            sums = np.bincount(bin_indices[is_finite], values[is_finite], bin_count)
            curves[name] = np.interp(centers, centers[counts > 0], sums[counts > 0] / counts[counts > 0])
    if "score" not in curves:
        return {}
    # The time starts at 0, and continues at the mean rate after the last episode.
    end_step = max(total_steps, steps[-1])
    end_seconds = seconds[-1] * end_step / steps[-1]
    center_seconds = np.interp(centers, np.r_[0, steps, end_step], np.r_[0, seconds, end_seconds])
    return curves | {"env_steps": centers, "seconds": center_seconds}


def read_eval_curve(path: Path, env_steps: int) -> Curves:
    """Return `env_steps` and the mean `score` of the rows of eval_curve.csv up to `env_steps`, or {} without any."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = csv.DictReader(line for line in file if line.endswith("\n"))  # a kill truncates the last line
        scores = {float(row["env_steps"]): float(row["mean"]) for row in rows}
    steps = sorted(step for step, score in scores.items() if step <= env_steps and math.isfinite(score))
    return {"env_steps": np.array(steps), "score": np.array([scores[step] for step in steps])} if steps else {}


def compute_fluctuation(curve: np.ndarray) -> float:
    """Return the mean absolute change between consecutive bins, in the second half of a complete `curve`."""
    return float(np.abs(np.diff(curve[BIN_COUNT // 2 :])).mean())


def average_curves(run_curves: Sequence[Curves], x_column: str, y_column: str) -> tuple[np.ndarray, Estimate]:
    """Return x values, and the mean ± standard error there. They end with the shortest run, so all have every seed."""
    start = max(curves[x_column][0] for curves in run_curves)
    end = min(curves[x_column][-1] for curves in run_curves)
    x_values = min((curves[x_column] for curves in run_curves), key=len).clip(min(start, end), end)
    y_values = np.array([np.interp(x_values, curves[x_column], curves[y_column]) for curves in run_curves])
    mean = y_values.mean(0)
    error = compute_standard_error(y_values)
    return x_values, Estimate(mean, mean - error, mean + error)
