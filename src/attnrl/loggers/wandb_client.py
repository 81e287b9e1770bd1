"""Calls to the W&B client, with timeouts and without error reports. wandb is slow to import, so each call imports it.

A run directory's W&B run has the `id` of its result.json. W&B can neither remove history rows nor reuse the id of a
deleted run, so a replacement has the id `ID-1`, `ID-2` and so on. The number is its revision.
"""

import hashlib
import math
import os
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from attnrl.loggers.wandb_settings import get_timeout_seconds, get_wandb_mode, get_wandb_project

TRAINING_JOB_TYPE = "train"
SUPERSEDED_JOB_TYPE = "superseded"

_MAX_DELETED_REVISIONS = 100
_DELETED_RUN_MESSAGE = "previously created and deleted"


def import_wandb() -> ModuleType:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def start_wandb_run(
    mode: str | None, project: str | None, extra_settings: dict[str, Any] | None = None, **arguments: Any
) -> Any:
    """Return a new W&B run, which is offline unless `mode` or WANDB_MODE says otherwise.

    Args:
        extra_settings: For `wandb.Settings`.
        arguments: For `wandb.init`.
    """
    wandb = import_wandb()
    settings = wandb.Settings(
        silent=True,
        console="off",
        x_disable_stats=True,
        x_save_requirements=False,
        init_timeout=get_timeout_seconds("WANDB_INIT_TIMEOUT"),
        finish_timeout=get_timeout_seconds("WANDB_FINISH_TIMEOUT"),
        finish_timeout_raises=True,
        **(extra_settings or {}),
    )
    # Without "create_new", a second `init` in a process returns the first run.
    return wandb.init(
        mode=get_wandb_mode(mode),
        project=get_wandb_project(project),
        settings=settings,
        reinit="create_new",
        **arguments,
    )


def open_revision(run_id: str, first_revision: int, **arguments: Any) -> Any:
    """Create or resume the first revision of `run_id`, from `first_revision` on, that was not deleted on the server.

    Args:
        arguments: For `start_wandb_run`.
    """
    for revision in range(first_revision, first_revision + _MAX_DELETED_REVISIONS):
        try:
            run = start_wandb_run(
                id=f"{run_id}-{revision}" if revision else run_id,
                job_type=TRAINING_JOB_TYPE,
                allow_val_change=True,
                resume="allow",  # offline too, or `wandb sync` would number each launch's steps from 0
                **arguments,
            )
        except Exception as error:
            if _DELETED_RUN_MESSAGE not in str(error):
                raise
        else:
            # W&B drops a row whose own step decreases, so `env_steps` is a metric and the x axis.
            run.define_metric("*", step_metric="env_steps")
            return run
    raise RuntimeError(f"The server reports {_MAX_DELETED_REVISIONS} consecutive revisions of {run_id} as deleted.")


def finish_wandb_run(run: Any, summary: dict[str, Any]) -> None:
    """Only `summary["status"] == "failed"` is a failure to W&B, which has no state for a clean stop."""
    run.summary.update(summary)
    run.finish(exit_code=int(summary["status"] == "failed"))


def log_checkpoint(run: Any, path: Path, env_steps: int) -> None:
    """Log a version of the artifact `model-ID`, which is the name that Lightning uses."""
    artifact = import_wandb().Artifact(f"model-{run.id}", "model", metadata={"env_steps": env_steps})
    artifact.add_file(str(path), "last.ckpt", skip_cache=True)
    run.log_artifact(artifact, aliases=["latest", f"step-{env_steps}", _compute_digest_alias(path)])


def has_checkpoint(api: Any, remote_run: Any, path: Path) -> bool:
    """Return whether `log_checkpoint` has uploaded `path`. An alias resolves only once its upload is complete."""
    name = f"{remote_run.entity}/{remote_run.project}/model-{remote_run.id}"
    return bool(api.artifact_exists(f"{name}:{_compute_digest_alias(path)}"))


def _compute_digest_alias(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256-{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"


def connect_api() -> Any:
    """Return a client of W&B's public API. This verifies the login with the server."""
    return import_wandb().Api(timeout=math.ceil(get_timeout_seconds("WANDB_INIT_TIMEOUT")))


def fetch_revisions(api: Any, entity: str | None, project: str | None, run_id: str) -> dict[int, Any]:
    """Return the server's runs for `run_id` by revision, in ascending order."""
    entity = entity or api.settings["entity"] or api.default_entity
    filters = {"name": {"$regex": f"^{re.escape(run_id)}(-[0-9]+)?$"}}
    api.flush()  # it caches queries
    try:
        runs = list(api.runs(f"{entity}/{get_wandb_project(project)}", filters, lazy=False))
    except ValueError as error:
        if "Could not find project" not in str(error):
            raise
        return {}
    return dict(sorted((int(run.id.removeprefix(run_id).removeprefix("-") or 0), run) for run in runs))


def get_current_revision(revisions: dict[int, Any]) -> int:
    """Return the latest of `revisions`, or the next revision if the latest is superseded or there is none."""
    latest = max(revisions, default=-1)
    return latest if revisions and revisions[latest].job_type != SUPERSEDED_JOB_TYPE else latest + 1
