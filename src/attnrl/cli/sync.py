"""`attnrl sync`: makes W&B agree with the runs in some directories."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attnrl.analysis.conditions import get_condition_results
from attnrl.analysis.runs import load_run
from attnrl.errors import UserError
from attnrl.loggers.wandb_content import CONDITION_PREFIX, read_run_content
from attnrl.loggers.wandb_settings import get_wandb_project, validate_environment_variables, validate_name
from attnrl.loggers.wandb_sync import connect_to_server, sync_run
from attnrl.storage.files import validate_contained
from attnrl.storage.run_directory import RunDirectory, find_runs


def main(directories: Sequence[Path], project: str | None, entity: str | None) -> None:
    validate_name("--project", project)
    validate_name("--entity", entity)
    validate_environment_variables()
    # The paths are absolute because `connect_to_server` changes the working directory.
    runs = {os.path.relpath(run.path): RunDirectory(run.path.absolute()) for run in find_runs(directories)}
    if not runs:
        raise UserError(f"There are no runs in {', '.join(map(str, directories))}.")
    failure_count = 0
    synced_directories: dict[str, Path] = {}
    with connect_to_server() as api:
        for name, run in runs.items():
            try:
                outcome = _sync_directory(api, run, project, entity, synced_directories)
            except Exception as error:  # a corrupt file or a server error concerns only this run
                outcome = f"failed: {' '.join(str(error).split()) or type(error).__name__}"
                failure_count += 1
            line = f"{name}: {outcome}"
            print("".join(character if character.isprintable() else " " for character in line), flush=True)
    if failure_count:
        raise UserError(f"{failure_count} of {len(runs)} runs were not synced. The command is safe to repeat.")


def _sync_directory(
    api: Any, run: RunDirectory, project: str | None, entity: str | None, synced_directories: dict[str, Path]
) -> str:
    """Return the outcome, and add `run` to `synced_directories`, whose keys are W&B run paths."""
    if run.get_lock_owner() is not None:
        return "skipped: it is training"
    if "env_steps" not in run.read_result():
        return "skipped: it failed to start"
    content = read_run_content(run)
    logger_config = content.fields["config"].get("logger", {})
    project = get_wandb_project(project or logger_config.get("project"))
    entity = entity or logger_config.get("entity") or api.settings["entity"] or api.default_entity
    validate_name("logger.project", project)
    validate_name("logger.entity", entity)
    # Two copies that have diverged would replace each other's W&B run at every sync.
    first_directory = synced_directories.setdefault(f"{entity}/{project}/{content.run_id}", run.path)
    if first_directory != run.path:
        return f"skipped: it has the same id as {first_directory}"
    content.summary.update(_summarize_conditions(run))
    return sync_run(api, content, entity, project)


def _summarize_conditions(run: RunDirectory) -> dict[str, float]:
    """Return the summary values for each condition of `attnrl eval`, which are those of the report."""
    names = [str(path.relative_to(run.path)) for path in run.evaluation_directory.glob("eval-*.json")]
    validate_contained(run.path, *names)
    evaluations = get_condition_results(load_run(run, run.read_result())) if names else {}
    return {
        f"{CONDITION_PREFIX}{' '.join(condition)}/{name}": value
        for condition, evaluation in evaluations.items()
        for name, value in [("mean", evaluation.metrics["score"]), ("std", evaluation.std)]
    }
