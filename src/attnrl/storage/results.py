"""The schema of result.json."""

from typing import Any, Literal, TypedDict

RESULT_FORMAT = 1

_NUMERIC_FIELDS = "total_steps", "env_steps", "train_seconds", "steps_per_second", "parameters", "skipped_updates"


class EvaluationResult(TypedDict):
    mean: float
    std: float
    max: float
    scores: list[float]  # by episode
    lengths: list[int]
    cut_short: list[bool]  # whether the episode was truncated
    means: dict[str, float]  # of the other episode metrics
    protocol: dict[str, Any]  # the `eval.*` keys but `every_steps`, and the `env.*` keys under "env"


class RunResult(TypedDict, total=False):
    """A run that could not start has only `status` and `error`, and only a finished run has `eval`."""

    format: int
    status: Literal["running", "finished", "interrupted", "failed"]
    error: str
    id: str  # also the id of its W&B run
    variant: str  # the label that its command implies
    total_steps: int
    env_steps: int
    train_seconds: float
    steps_per_second: float
    parameters: int
    flops: int  # of one forward pass of one observation
    updates: int
    skipped_updates: int
    worker_restarts: int
    episode_count: int  # the rows of episodes.csv
    tracked_steps: int  # up to which earlier attempts have sent their metrics to the logger
    stopped_early: dict[str, Any]  # `callbacks` and `max_time`, if one of them ended training before `total_steps`
    initialized_from: dict[str, Any]  # `path` and `env_steps` of `init_from`, and the copied `components`
    eval: EvaluationResult
    code: dict[str, str]  # digests of the user's modules
    versions: dict[str, str | None]
    hardware: dict[str, object]


def is_valid_result(result: dict[str, Any]) -> bool:
    """Return whether `result` has the fields that every reader depends on, with their types."""
    if not all(isinstance(text, str) for text in (result.get("status"), result.get("error", ""))):
        return False
    if result["status"] == "finished":
        evaluation = result.get("eval")
        if not (isinstance(evaluation, dict) and isinstance(evaluation.get("mean"), int | float)):
            return False
    elif "env_steps" not in result:
        return True
    are_numbers = all(isinstance(result.get(name, 0), int | float) for name in _NUMERIC_FIELDS)
    return are_numbers and "env_steps" in result and result.get("total_steps", 0) > 0
