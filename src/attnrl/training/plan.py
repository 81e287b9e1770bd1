"""What a command means for a run directory: a new run, one to resume, one that is finished, or an error."""

import json
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from typing import Any

from attnrl.config.identity import get_differences, inherit_stored_values
from attnrl.config.parsing import parse_config
from attnrl.config.schema import Config
from attnrl.config.user_code import get_module_names
from attnrl.errors import UserError
from attnrl.runtime.user_modules import validate_module_locations
from attnrl.storage.results import RunResult
from attnrl.storage.run_directory import RunDirectory
from attnrl.training.resolution import resolve_config

# result.json is written first, so a directory with only that file is a run that failed to start.
_FILES_AFTER_RESULT = "config.yaml", "episodes.csv", "metrics.csv", "checkpoints"
_MAX_LISTED_DIFFERENCES = 8


@dataclass
class RunPlan:
    cfg: Config
    previous_result: RunResult  # the finished result at `cfg.total_steps`, or else the current result.json, if any
    inherited_values: dict[str, Any] = field(default_factory=dict)  # stored values that a new run would not get

    @property
    def is_finished(self) -> bool:
        """A run that stopped early is finished only for the conditions that stopped it."""
        result = self.previous_result
        conditions = get_stop_conditions(self.cfg)
        has_all_steps = result.get("status") == "finished" and result["total_steps"] >= self.cfg.total_steps
        return has_all_steps and result.get("stopped_early", conditions) == conditions

    @property
    def remaining_steps(self) -> int:
        return 0 if self.is_finished else max(self.cfg.total_steps - self.previous_result.get("env_steps", 0), 0)


def get_stop_conditions(cfg: Config) -> dict[str, Any]:
    """Return the settings that can end training before `total_steps`, as they read back from result.json."""
    return json.loads(json.dumps({"callbacks": cfg.callbacks, "max_time": cfg.trainer.max_time}))


def plan_run(
    settings: dict[str, Any],
    run: RunDirectory,
    get_explicit_keys: Callable[[], Collection[str]],
    core_count: int | None = None,
) -> RunPlan:
    """Resolve `settings` for `run`. An existing run keeps its stored value of every key that the command does not set.

    Args:
        get_explicit_keys: Returns the keys that the command sets. It is slow, and called only if a value differs.
        core_count: The CPU cores that are allotted to this run.
    """
    if not run.exists():
        if names := [name for name in _FILES_AFTER_RESULT if (run.path / name).exists()]:
            raise UserError(
                f"{run.path} contains {names[0]} but is not a complete run. Move it away, or use another study=NAME."
            )
        return RunPlan(resolve_config(settings, core_count), run.read_result_if_exists())

    result = run.read_result()
    stored = run.read_config()
    if stored_only_modules := set(get_module_names(stored)) - set(get_module_names(settings)):
        validate_module_locations(stored_only_modules, run.path)
    stored = asdict(parse_config(stored))
    if settings["env"].get("image_layout") == "auto" and settings["env"]["id"] == stored["env"]["id"]:
        # Inferring it again could fail, where the stored value has resolved an ambiguous shape.
        settings = settings | {"env": settings["env"] | {"image_layout": stored["env"]["image_layout"]}}
    cfg = resolve_config(settings, core_count)
    inherited_values = {key: stored_value for key, (stored_value, _) in get_differences(stored, asdict(cfg)).items()}
    if inherited_values:
        cfg = resolve_config(inherit_stored_values(settings, stored, get_explicit_keys()), core_count)
    _validate_same_experiment(run, stored, cfg)

    plan = RunPlan(cfg, run.get_finished_results().get(cfg.total_steps, result), inherited_values)
    if plan.is_finished:
        return plan
    if cfg.total_steps < min(result["env_steps"], stored["total_steps"]):
        raise UserError(
            f"total_steps={cfg.total_steps} is below the {result['env_steps']} steps that {run.path} "
            "has taken. Increase total_steps."
        )
    if result["status"] == "finished" and result["env_steps"] and not run.has_checkpoint():
        raise UserError(
            f"{run.path} has no checkpoint to continue from. Keep total_steps={result['total_steps']}, "
            "or use another study=NAME."
        )
    return plan


def _validate_same_experiment(run: RunDirectory, stored: dict[str, Any], cfg: Config) -> None:
    differences = [
        f"{key} (stored {old}, requested {new})" for key, (old, new) in get_differences(stored, asdict(cfg)).items()
    ]
    if differences:
        omitted_count = len(differences) - _MAX_LISTED_DIFFERENCES
        listing = ", ".join(differences[:_MAX_LISTED_DIFFERENCES]) + (
            f" and {omitted_count} more" if omitted_count > 0 else ""
        )
        raise UserError(f"{run.path} contains a different experiment: {listing}. Use another study=NAME or directory.")
