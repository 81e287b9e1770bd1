"""`attnrl.load_results`: the runs in a directory as a pandas DataFrame."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from attnrl.analysis.conditions import DROP_METRIC, apply_condition, get_condition_results
from attnrl.analysis.runs import Run, describe_invalid_score, load_run
from attnrl.analysis.settings import format_value
from attnrl.analysis.study import PRIMARY_METRICS, find_required_runs
from attnrl.analysis.variants import assign_variants
from attnrl.errors import UserError
from attnrl.storage.results import RunResult
from attnrl.storage.run_directory import RunDirectory

_IDENTITY_DTYPES = {
    "path": "str",
    "status": "str",
    "variant": "str",
    "env_id": "str",
    "seed": "Int64",
    "total_steps": "Int64",
}
_RUN_DTYPES = _IDENTITY_DTYPES | {
    "env_steps": "Int64",
    "stopped_early": "boolean",
    "score": "float64",
    "score_std": "float64",
    "area": "float64",
    "parameters": "Int64",
    "steps_per_second": "float64",
    "error": "str",
}
_CONDITION_DTYPES = _IDENTITY_DTYPES | {
    "condition": "str",
    "episodes": "Int64",
    "score": "float64",
    "score_std": "float64",
    DROP_METRIC: "float64",
}
_EVAL_CURVE_DTYPES = _IDENTITY_DTYPES | {"env_steps": "Int64", "score": "float64"}
_CURVE_DTYPES = _IDENTITY_DTYPES | {"env_steps": "float64", "seconds": "float64", "score": "float64"}
# By the result of `pandas.api.types.infer_dtype`.
_INFERRED_DTYPES = {
    "boolean": "boolean",
    "integer": "Int64",
    "floating": "float64",
    "mixed-integer-float": "float64",
    "string": "str",
}


@dataclass
class _RunRecord:
    path: Path
    status: str
    error: str | None = None
    run: Run | None = None  # None if it is unreadable or did not start


def load_results(directory: str | PathLike[str], curves: bool = False, evaluations: bool = False) -> pd.DataFrame:
    """Return one row for each run in or below `directory`, finished or not. No code of the runs is imported.

    The columns are `path`, `status`, `variant`, `env_id`, `seed`, `total_steps`, `env_steps`, `stopped_early`,
    `score`, `score_std`, `area`, `parameters`, `steps_per_second` and `error`, then each other final metric as
    `metrics.NAME`, and each config key by its dotted name. A corrupt run has the status `unreadable`.
    An unfinished continuation of a finished run has both rows.

    Args:
        curves: Return one row for each run and point of its learning curve instead: the columns up to `total_steps`,
            then `env_steps`, `seconds`, the mean training `score`, and each other episode metric as `metrics.NAME`.
        evaluations: Return one row for each finished run and condition of `attnrl eval` instead: the columns up to
            `total_steps`, then `condition`, `episodes`, `score`, `score_std`, its `drop` from the final score, the
            other metrics, and the config keys as evaluated. With `curves`, return the curves of `eval.every_steps`.

    Raises:
        UserError: `directory` contains no run.
    """
    records = [
        record for run_directory in find_required_runs([Path(directory)]) for record in _load_records(run_directory)
    ]
    assign_variants(record.run for record in records if record.run)
    if curves:
        rows = [row for record in records for row in _create_curve_rows(record, evaluations)]
        return _create_data_frame(rows, _EVAL_CURVE_DTYPES if evaluations else _CURVE_DTYPES)
    if evaluations:
        rows = [row for record in records for row in _create_condition_rows(record)]
        return _create_data_frame(rows, _CONDITION_DTYPES)
    return _create_data_frame([_create_run_row(record) for record in records], _RUN_DTYPES)


def _load_records(directory: RunDirectory) -> list[_RunRecord]:
    """Return the current result. If that is unfinished, the latest finished result precedes it."""
    try:
        result = directory.read_result()
        finished_results = directory.get_finished_results() if result["status"] != "finished" else {}
    except (UserError, OSError) as error:
        return [_RunRecord(directory.path, "unreadable", str(error).strip())]
    results = [finished_results[max(finished_results)], result] if finished_results else [result]
    return [_load_record(directory, result) for result in results]


def _load_record(directory: RunDirectory, result: RunResult) -> _RunRecord:
    try:
        status = directory.get_state(result)
        run = load_run(directory, result) if "env_steps" in result and directory.exists() else None
    except (UserError, OSError) as error:
        return _RunRecord(directory.path, "unreadable", str(error).strip())
    if run and (reason := describe_invalid_score(run)):
        return _RunRecord(directory.path, "failed", reason, run)
    return _RunRecord(directory.path, status, result.get("error"), run)


def _get_identity_values(record: _RunRecord) -> dict[str, Any]:
    values: dict[str, Any] = {"path": str(record.path), "status": record.status}
    if run := record.run:
        values |= {"variant": run.variant, "env_id": run.env_id, "seed": run.seed}
        values["total_steps"] = run.result["total_steps"]
    return values


def _create_run_row(record: _RunRecord) -> dict[str, Any]:
    row = _get_identity_values(record) | {"error": record.error}
    if not (run := record.run):
        return row
    result = run.result
    row |= {
        "env_steps": result["env_steps"],
        "stopped_early": run.is_stopped_early,
        "score_std": result["eval"].get("std") if run.final_metrics else None,
        "parameters": result.get("parameters"),
        "steps_per_second": result.get("steps_per_second"),
    }
    return row | _get_metric_values(run.final_metrics, PRIMARY_METRICS) | _get_config_values(run.config)


def _create_condition_rows(record: _RunRecord) -> Iterator[dict[str, Any]]:
    if not record.run or record.status != "finished":
        return
    for condition, evaluation in get_condition_results(record.run).items():
        row = _get_identity_values(record) | {"condition": " ".join(condition)}
        row |= {"episodes": evaluation.episode_count, "score_std": evaluation.std}
        row |= _get_metric_values(apply_condition(record.run, evaluation).final_metrics, ["score", DROP_METRIC])
        yield row | _get_config_values(record.run.config | evaluation.changed_values)


def _get_metric_values(metrics: dict[str, float], unprefixed_names: Collection[str]) -> dict[str, Any]:
    return {name if name in unprefixed_names else f"metrics.{name}": value for name, value in metrics.items()}


def _get_config_values(config: dict[str, Any]) -> dict[str, Any]:
    """A list becomes text, which can be a key of `groupby`."""
    values = {key: value for key, value in config.items() if key not in _IDENTITY_DTYPES}
    return {key: format_value(value) if isinstance(value, list) else value for key, value in values.items()}


def _create_curve_rows(record: _RunRecord, is_evaluation: bool) -> Iterator[dict[str, Any]]:
    if not record.run:
        return
    identity_values = _get_identity_values(record)
    curves = record.run.eval_curve if is_evaluation else record.run.curves
    columns = [name if name in _CURVE_DTYPES.keys() - _IDENTITY_DTYPES else f"metrics.{name}" for name in curves]
    for point in zip(*curves.values(), strict=True):
        yield identity_values | dict(zip(columns, point, strict=True))


def _create_data_frame(rows: list[dict[str, Any]], dtypes: dict[str, str]) -> pd.DataFrame:
    """The columns of `dtypes` come first. Each other column has the nullable type of its values."""
    columns = {}
    for name in dict.fromkeys([*dtypes, *(name for row in rows for name in row)]):
        column = pd.Series([row.get(name) for row in rows], dtype=object)
        dtype = dtypes.get(name) or _INFERRED_DTYPES.get(pd.api.types.infer_dtype(column), "object")
        with suppress(TypeError, ValueError, OverflowError):  # a corrupt value leaves the column untyped
            column = column.astype(dtype)
        columns[name] = column
    return pd.DataFrame(columns)
