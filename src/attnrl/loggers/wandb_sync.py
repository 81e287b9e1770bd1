"""Makes the W&B server agree with a run directory. The server is the only state, so nothing is written to the run."""

import math
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from attnrl.errors import UserError
from attnrl.loggers.wandb_client import (
    SUPERSEDED_JOB_TYPE,
    connect_api,
    fetch_revisions,
    finish_wandb_run,
    get_current_revision,
    has_checkpoint,
    import_wandb,
    log_checkpoint,
    open_revision,
)
from attnrl.loggers.wandb_content import (
    CONDITION_PREFIX,
    EVAL_CURVE_KEY,
    VIDEO_KEY,
    MediaPaths,
    Row,
    RunContent,
    merge_remote_fields,
)
from attnrl.loggers.wandb_settings import SWEEP_VARIABLES, get_timeout_seconds

_RELATIVE_TOLERANCE = 1e-6  # metrics.csv has 7 significant digits, and training sends full precision
_POLL_INTERVAL_SECONDS = 0.5
_CLIENT_SETTINGS = {
    # This process's command, host and Git commit are not those that trained the run.
    "x_disable_meta": True,
    "disable_git": True,
    "save_code": False,
    # The client would retry the id of a deleted run until its timeout.
    "x_graphql_retry_max": 2,
    "x_graphql_retry_wait_min_seconds": 0.5,
}


@dataclass(frozen=True)
class _Upload:
    """What a W&B run lacks, apart from its config and summary."""

    rows: list[Row]
    media_paths: MediaPaths
    checkpoint_path: Path | None


@contextmanager
def connect_to_server() -> Iterator[Any]:
    """Yield a client of the public API, with a temporary directory as the working directory.

    wandb reads `wandb/settings` and `config-defaults.yaml` from the working directory. In a received run directory,
    the first could name another server, which would then receive the API key.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory, chdir(directory), ExitStack() as cleanup:
        os.environ |= {"WANDB_MODE": "online", "WANDB_DIR": directory, "WANDB_SILENT": "true"}
        for variable in SWEEP_VARIABLES:  # the client would send every run to the trial's id
            os.environ.pop(variable, None)
        cleanup.callback(import_wandb().teardown)
        try:
            api = connect_api()
        except Exception as error:
            reason = " ".join(str(error).split())
            raise UserError(f"Cannot connect to W&B: {reason} Check `wandb login` and the network.") from error
        yield api


def sync_run(api: Any, content: RunContent, entity: str, project: str) -> str:
    """Upload what the server lacks of `content`, and return the outcome with the W&B run's path."""
    revisions = fetch_revisions(api, entity, project, content.run_id)
    revision = get_current_revision(revisions)
    remote_run = revisions.get(revision)
    upload = _Upload(content.rows + content.eval_curve_rows, content.media_paths, content.checkpoint_path)
    if remote_run is None:
        outcome = "created"
    else:
        # A condition that `content` lacks is of earlier weights, or its file was deleted.
        summary = {
            key: None for key in remote_run.summary_metrics if key.startswith(CONDITION_PREFIX)
        } | content.summary
        content = replace(content, fields=merge_remote_fields(content.fields, remote_run), summary=summary)
        if (missing_upload := _find_missing_upload(api, content, remote_run)) is None:
            outcome = "replaced"
            revision += 1
        else:
            upload = missing_upload
            is_current = upload == _Upload([], {}, None) and _has_current_metadata(content, remote_run)
            outcome = "unchanged" if is_current else "updated"

    if outcome != "unchanged":
        arguments = content.fields | {"entity": entity, "project": project}
        wandb_id = _send_upload(content, upload, revision, arguments)
        remote_run = _wait_for_final_state(api, f"{entity}/{project}/{wandb_id}", content)
    assert remote_run is not None
    for other_run in revisions.values():  # last, so that an interrupted sync leaves the group complete
        if other_run.id != remote_run.id and other_run.job_type != SUPERSEDED_JOB_TYPE:
            _mark_superseded(api.run(f"{entity}/{project}/{other_run.id}"))  # a listed run lacks its raw config
    return f"{outcome} {entity}/{project}/{remote_run.id}"


def _find_missing_upload(api: Any, content: RunContent, remote_run: Any) -> _Upload | None:
    """Return None if appending cannot make the history of `remote_run` agree with `content`."""
    history = [row for row in remote_run.scan_history(use_cache=False) if row.get("env_steps") is not None]
    rows = _find_missing_rows(content.rows, history, "seconds")  # the rows of a user's callback have no `seconds`
    if rows is None and not content.has_metrics_file:
        rows = []  # the rows that training sent have more columns than episodes.csv
    curve_rows = _find_missing_rows(content.eval_curve_rows, history, EVAL_CURVE_KEY) if content.eval_curve_rows else []
    media_paths = _find_missing_media(content.media_paths, history, remote_run)
    if rows is None or curve_rows is None or media_paths is None:
        return None
    lacks_checkpoint = _lacks_checkpoint(api, content, remote_run)
    return _Upload(rows + curve_rows, media_paths, content.checkpoint_path if lacks_checkpoint else None)


def _find_missing_rows(rows: list[Row], history: list[dict[str, Any]], key: str) -> list[Row] | None:
    """Return None unless the rows of `history` that have `key` are a prefix of `rows`."""
    remote_rows = [row for row in history if row.get(key) is not None]
    is_prefix = len(remote_rows) <= len(rows) and all(map(_is_contained, rows, remote_rows, strict=False))
    return rows[len(remote_rows) :] if is_prefix else None


def _find_missing_media(paths: MediaPaths, history: list[dict[str, Any]], remote_run: Any) -> MediaPaths | None:
    """Return None if `history` has a step that `paths` lacks. A key without any local file is not compared."""
    keys = {key for key, _ in paths}
    remote_media = [
        ((key, row["env_steps"]), row[key]) for row in history for key in keys if isinstance(row.get(key), dict)
    ]
    if any(item not in paths for item, _ in remote_media):
        return None
    # A row can arrive without its file.
    file_names = {file.name for file in remote_run.files() if file.size} if remote_media else set()
    uploaded_items = {item for item, media in remote_media if media.get("path") in file_names}
    return {item: path for item, path in paths.items() if item not in uploaded_items}


def _lacks_checkpoint(api: Any, content: RunContent, remote_run: Any) -> bool:
    return content.checkpoint_path is not None and not has_checkpoint(api, remote_run, content.checkpoint_path)


def _has_current_metadata(content: RunContent, remote_run: Any) -> bool:
    return (
        remote_run.state == _get_expected_state(content)
        and _is_contained(content.summary, remote_run.summary_metrics)
        and _is_contained(content.fields["config"], remote_run.config)
    )


def _get_expected_state(content: RunContent) -> str:
    return "failed" if content.summary["status"] == "failed" else "finished"


def _is_contained(expected: Any, actual: Any) -> bool:
    """Return whether `actual` equals `expected`, apart from rounding and from additional keys of a dict."""
    if isinstance(expected, dict):
        actual = actual or {}
        return isinstance(actual, dict) and all(_is_contained(item, actual.get(key)) for key, item in expected.items())
    if isinstance(expected, float) and not math.isfinite(expected):  # W&B may return these as strings
        return str(actual).lower().replace("infinity", "inf") == str(expected)
    if {type(expected), type(actual)} in ({float}, {int, float}):
        return math.isclose(expected, actual, rel_tol=_RELATIVE_TOLERANCE)
    return bool(expected == actual)


def _load_media(key: str, path: Path) -> Any:
    if key == VIDEO_KEY:
        return import_wandb().Video(path)
    with Image.open(path, formats=["PNG"]) as image:
        return import_wandb().Image(image.convert("RGB"))


def _send_upload(content: RunContent, upload: _Upload, revision: int, arguments: dict[str, Any]) -> str:
    """Return the id of the W&B run. A corrupt image raises before that run is opened."""
    rows: list[dict[str, Any]] = [*upload.rows]
    rows += [{"env_steps": step, key: _load_media(key, path)} for (key, step), path in upload.media_paths.items()]
    run = open_revision(content.run_id, revision, mode="online", extra_settings=_CLIENT_SETTINGS, **arguments)
    wandb_id: str = run.id
    try:
        for row in sorted(rows, key=lambda row: row["env_steps"]):
            run.log(row)
        if upload.checkpoint_path:
            log_checkpoint(run, upload.checkpoint_path, content.summary["env_steps"])
    finally:
        finish_wandb_run(run, content.summary)
    return wandb_id


def _wait_for_final_state(api: Any, run_path: str, content: RunContent) -> Any:
    """Return the W&B run once it has ended. The client does not raise when the server rejects an upload."""
    deadline = time.monotonic() + get_timeout_seconds("WANDB_FINISH_TIMEOUT")
    while True:
        api.flush()
        remote_run = api.run(run_path)
        has_ended = remote_run.state == _get_expected_state(content)
        if has_ended and not _lacks_checkpoint(api, content, remote_run):
            return remote_run
        if time.monotonic() > deadline:
            reason = "which lacks the checkpoint" if has_ended else f"whose state is {remote_run.state}"
            raise UserError(f"The server did not confirm the upload to {run_path}, {reason}.")
        time.sleep(_POLL_INTERVAL_SECONDS)


def _mark_superseded(remote_run: Any) -> None:
    """Move `remote_run` out of the groups and filters that its replacement is in. Nothing is deleted."""
    remote_run.job_type = SUPERSEDED_JOB_TYPE
    remote_run.group = SUPERSEDED_JOB_TYPE
    remote_run.config["variant"] = SUPERSEDED_JOB_TYPE
    remote_run.update()
