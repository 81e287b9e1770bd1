"""Returns over [T, B] arrays.

A discount of 0 ends the return. Where `truncated` is set, as at a time limit, the next row belongs to another
episode, so the return bootstraps from the final observation.
"""

import numpy as np


def compute_lambda_returns(
    rewards: np.ndarray, discounts: np.ndarray, truncated: np.ndarray, next_values: np.ndarray, lambda_: float
) -> np.ndarray:
    """Return G[t] = rewards[t] + discounts[t] ((1 - `lambda_`) next_values[t] + `lambda_` G[t + 1]).

    G minus the state values is the advantage of GAE (Schulman et al. 2016). With `lambda_` 1, G is A3C's n-step return.
    """
    returns = np.empty_like(next_values)
    next_return = next_values[-1]
    for t in reversed(range(len(rewards))):
        bootstrap = np.where(truncated[t], next_values[t], (1 - lambda_) * next_values[t] + lambda_ * next_return)
        next_return = returns[t] = rewards[t] + discounts[t] * bootstrap
    return returns


def compute_n_step_sums(
    rewards: np.ndarray, discounts: np.ndarray, truncated: np.ndarray, n: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `reward_sum`, `discount` and `step_count` for the first T - n + 1 rows.

    The n-step target of row t is `reward_sum + discount * value[t + step_count]`.
    """
    row_count = len(rewards) - n + 1
    reward_sum = np.zeros_like(rewards[:row_count])
    discount = np.ones_like(discounts[:row_count])
    step_count = np.zeros(reward_sum.shape, np.int64)
    is_active = np.ones(reward_sum.shape, bool)
    for k in range(n):
        window = slice(k, k + row_count)
        reward_sum += np.where(is_active, discount * rewards[window], 0)
        discount = np.where(is_active, discount * discounts[window], discount)
        step_count += is_active
        is_active &= ~truncated[window] & (discounts[window] > 0)
    return reward_sum, discount, step_count
