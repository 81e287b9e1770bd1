"""95% confidence intervals over one agent's episodes."""

from collections.abc import Sequence
from statistics import fmean, stdev

from scipy.special import stdtrit

from attnrl.errors import UserError


def validate_episode_count(episode_count: int) -> None:
    if episode_count < 2:
        raise UserError("A confidence interval needs at least 2 episodes. Set eval.episodes=2 or more.")


def estimate_mean(values: Sequence[float]) -> dict[str, float]:
    """Return the `mean` of `values`, and the `low` and `high` bounds of its Student's t interval."""
    mean = fmean(values)
    margin = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / len(values) ** 0.5
    return {"mean": mean, "low": mean - margin, "high": mean + margin}
