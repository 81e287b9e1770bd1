"""The action distributions, against `torch.distributions`."""

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal
from torch.testing import assert_close

from attnrl.envs import EnvSpec
from attnrl.networks.distributions import MASKED_LOGIT, create_distribution

MULTI_DISCRETE = EnvSpec((1,), 1, ("x", "y"), action_kind="multi_discrete", choice_counts=(2, 3))
CONTINUOUS = EnvSpec((1,), 1, ("x", "y"), action_kind="continuous")


def test_a_multi_discrete_policy_is_a_product_of_categoricals():
    logits = torch.randn(4, 3, 5, generator=torch.manual_seed(0))
    logits[..., 3] = MASKED_LOGIT
    actions = torch.tensor([1, 2]).expand(4, 3, 2)
    references = [Categorical(logits=group) for group in logits.split([2, 3], -1)]
    distribution = create_distribution(MULTI_DISCRETE)
    expected = sum(reference.log_prob(actions[..., index]) for index, reference in enumerate(references))
    assert_close(distribution.compute_log_probabilities(logits, actions), expected)
    assert_close(distribution.compute_entropy(logits), sum(reference.entropy() for reference in references))


def test_a_continuous_policy_is_a_diagonal_gaussian():
    logits = torch.randn(4, 3, 4, generator=torch.manual_seed(0))
    reference = Normal(logits[..., :2], logits[..., 2:].exp())
    actions = reference.sample()
    distribution = create_distribution(CONTINUOUS)
    assert_close(distribution.compute_log_probabilities(logits, actions), reference.log_prob(actions).sum(-1))
    assert_close(distribution.compute_entropy(logits), reference.entropy().sum(-1))


def test_samples_follow_the_distribution():
    rng = np.random.default_rng(0)
    logits = np.log([[0.25, 0.75, 0.5, 0.125, 0.375]]).repeat(20_000, 0)
    actions = create_distribution(MULTI_DISCRETE).sample_actions(logits, rng)
    frequencies = [(actions[:, index] == choice).mean() for index in (0, 1) for choice in range(2 + index)]
    assert frequencies == pytest.approx(np.exp(logits[0]), abs=0.01)
    actions = create_distribution(CONTINUOUS).sample_actions(np.float32([[1, -2, 0, -1]]).repeat(20_000, 0), rng)
    assert [*actions.mean(0), *np.log(actions.std(0))] == pytest.approx([1, -2, 0, -1], abs=0.02)
