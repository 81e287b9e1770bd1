"""Returns and losses, compared with naive reference implementations."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from attnrl.algorithms.a2c.loss import compute_actor_critic_loss
from attnrl.algorithms.common.losses import compute_explained_variance
from attnrl.algorithms.dqn.loss import compute_q_loss, compute_q_targets
from attnrl.algorithms.ppo.loss import compute_ppo_loss
from attnrl.envs import EnvSpec
from attnrl.experience.returns import compute_lambda_returns, compute_n_step_sums
from attnrl.networks.distributions import Categorical

GAMMA = 0.9
STEP_OUTCOMES = st.lists(st.sampled_from(["none", "none", "terminated", "truncated"]), min_size=4, max_size=12)


def create_trajectory(outcomes):
    """Return the rewards, discounts, truncation flags, values and next values [T] of one environment."""
    rewards, values, next_values = np.random.default_rng(len(outcomes)).normal(size=(3, len(outcomes)))
    for t, outcome in enumerate(outcomes[:-1]):
        if outcome == "none":
            next_values[t] = values[t + 1]
    discounts = np.array([0 if outcome == "terminated" else GAMMA for outcome in outcomes], float)
    return rewards, discounts, np.array(outcomes) == "truncated", values, next_values


def compute_reference_n_step_return(t, n, outcomes, rewards, next_values):
    total = 0
    for k in range(t, t + n):
        total += GAMMA ** (k - t) * rewards[k]
        if outcomes[k] == "terminated":
            return total
        if outcomes[k] == "truncated" or k == t + n - 1:
            return total + GAMMA ** (k - t + 1) * next_values[k]


@given(STEP_OUTCOMES, st.floats(0, 1))
def test_lambda_returns_are_values_plus_gae(outcomes, lambda_):
    rewards, discounts, truncated, values, next_values = create_trajectory(outcomes)
    returns = compute_lambda_returns(*(x[:, None] for x in (rewards, discounts, truncated, next_values)), lambda_)[:, 0]
    for t in range(len(outcomes)):
        advantage = 0
        for k in range(t, len(outcomes)):
            advantage += (GAMMA * lambda_) ** (k - t) * (rewards[k] + discounts[k] * next_values[k] - values[k])
            if outcomes[k] != "none":
                break
        assert returns[t] == pytest.approx(values[t] + advantage)
        if lambda_ == 1:
            expected = compute_reference_n_step_return(t, len(outcomes) - t, outcomes, rewards, next_values)
            assert returns[t] == pytest.approx(expected)


@given(STEP_OUTCOMES, st.integers(1, 4))
def test_n_step_sums_stop_at_the_end_of_an_episode(outcomes, n):
    rewards, discounts, truncated, _, next_values = create_trajectory(outcomes)
    reward_sums, bootstrap_discounts, step_counts = compute_n_step_sums(rewards, discounts, truncated, n)
    assert len(reward_sums) == len(outcomes) - n + 1
    for t in range(len(reward_sums)):
        target = reward_sums[t] + bootstrap_discounts[t] * next_values[t + step_counts[t] - 1]
        assert target == pytest.approx(compute_reference_n_step_return(t, n, outcomes, rewards, next_values))


@pytest.fixture
def batch():
    """Logits [4, 3, 5], then values, actions and returns [4, 3]."""
    torch.manual_seed(0)
    logits, values = torch.randn(4, 3, 5, requires_grad=True), torch.randn(4, 3, requires_grad=True)
    return logits, values, torch.randint(5, (4, 3)), torch.randn(4, 3)


def iterate_steps(logits, *tensors):
    """Yield the policy and the entry of each of `tensors`, for every time step and environment."""
    for t, b in product(range(4), range(3)):
        yield logits[t, b].exp() / logits[t, b].exp().sum(), *(tensor[t, b] for tensor in tensors)


def evaluate_policy(logits, values, actions, returns):
    """Return the leading arguments of a loss."""
    policy = Categorical(EnvSpec((1,), 1, tuple("ABCDE")))
    return policy.compute_log_probabilities(logits, actions), policy.compute_entropy(logits), values, returns


def assert_same_loss(actual, expected, inputs):
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, inputs), torch.autograd.grad(expected, inputs))


def test_the_actor_critic_loss_sums_over_time_and_averages_over_envs(batch):
    expected = 0
    for policy, value, action, target in iterate_steps(*batch):
        entropy = -sum(p * p.log() for p in policy)
        expected += -policy[action].log() * (target - value).item() + 0.25 * (target - value) ** 2 - 0.01 * entropy
    assert_same_loss(compute_actor_critic_loss(*evaluate_policy(*batch), 0.25, 0.01)[0], expected / 3, batch[:2])


def test_the_ppo_loss_clips_the_probability_ratio(batch):
    logits, values, *_ = batch
    advantages = torch.randn(4, 3)
    old_log_probabilities = evaluate_policy(*batch)[0].detach() + 0.3 * torch.randn(4, 3)
    expected = 0
    clipped_count = 0
    steps = iterate_steps(*batch, advantages, old_log_probabilities)
    for policy, value, action, target, advantage, old_log_probability in steps:
        ratio = policy[action] / math.exp(old_log_probability)
        surrogate = advantage * (min(ratio, 1.2) if advantage > 0 else max(ratio, 0.8))
        expected += -surrogate + 0.5 * (target - value) ** 2 + 0.01 * sum(p * p.log() for p in policy)
        clipped_count += abs(ratio - 1) > 0.2
    loss, terms = compute_ppo_loss(*evaluate_policy(*batch), advantages, old_log_probabilities, 0.2, 0.5, 0.01)
    assert_same_loss(loss, expected / 12, (logits, values))
    assert 0 < terms["clipped_share"] == pytest.approx(clipped_count / 12)


def test_standard_and_double_q_targets():
    rewards = torch.tensor([1.0, 1.0])
    discounts = torch.tensor([0.5, 0.0])
    target_q, online_q = torch.tensor([[2.0, 6.0]] * 2), torch.tensor([[9.0, 0.0]] * 2)
    assert compute_q_targets(rewards, discounts, target_q, target_q).tolist() == [4, 1]
    assert compute_q_targets(rewards, discounts, target_q, online_q).tolist() == [2, 1]


@pytest.mark.parametrize(("huber", "expected"), [(False, (0.25 + 0.5 * 9) / 2), (True, (0.125 + 0.5 * 2.5) / 2)])
def test_the_q_loss_weights_errors_and_excludes_rows_with_zero_weight(huber, expected):
    q_values = torch.tensor([0.5, 3, 100])
    weights = torch.tensor([1, 0.5, 0])
    loss, terms = compute_q_loss(q_values, torch.zeros(3), weights, huber)
    assert (loss.item(), terms["mean_q"].item()) == (expected, 1.75)


@pytest.mark.parametrize(("value_scale", "expected"), [(1, 1), (0, 0), (0.5, 0.75)])
def test_explained_variance_matches_worked_examples(value_scale, expected):
    returns = torch.tensor([1.0, 2, 3, 6])
    assert compute_explained_variance(value_scale * returns, returns).item() == expected
