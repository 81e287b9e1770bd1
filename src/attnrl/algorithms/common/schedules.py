"""Schedules as pure functions of the step count, so that a resume cannot shift them."""

import math

from attnrl.config.schema import OptimizerConfig

_STALENESS_WARMUP_STEPS = 10_000


def interpolate_linearly(start: float, end: float, horizon: int, env_steps: int) -> float:
    """Return the value at `env_steps` on a line that reaches `end` at `horizon`, and is constant from there on."""
    return start + (end - start) * min(env_steps / horizon, 1)


def get_learning_rate(cfg: OptimizerConfig, env_steps: int) -> float:
    """Return the decayed learning rate, times a factor that rises from 0 to 1 over `cfg.warmup_steps`."""
    warmup_factor = min(env_steps / cfg.warmup_steps, 1) if cfg.warmup_steps else 1
    if cfg.decay_steps is None or cfg.schedule == "constant":
        return cfg.lr * warmup_factor
    progress = min(env_steps / cfg.decay_steps, 1)
    if cfg.schedule == "exponential":
        return cfg.lr * cfg.final_lr_share**progress * warmup_factor
    if cfg.schedule == "cosine":
        progress = (1 - math.cos(math.pi * progress)) / 2
    return (cfg.lr + (cfg.lr * cfg.final_lr_share - cfg.lr) * progress) * warmup_factor


def get_staleness_factor(staleness: int, env_steps: int) -> float:
    """Return the learning rate's factor for a gradient whose parameters have since had `staleness` updates.

    The defaults are tuned at a staleness of 1. Beyond that the rate falls with the square root of the number of
    updates in flight. It also warms up, because the first gradients of all workers are strongly correlated.
    """
    return min((2 / (1 + staleness)) ** 0.5, 1) * min(env_steps / _STALENESS_WARMUP_STEPS, 1)
