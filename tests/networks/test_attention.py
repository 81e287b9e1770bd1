"""Each attention against the papers' formulas, written out one item at a time."""

import inspect
import math
import pkgutil

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from attnrl.config.attention_keys import ATTENTION_KEYS
from attnrl.networks import (
    BranchAttention,
    ChannelAttention,
    DoubleAttention,
    Maps,
    MaskAttention,
    RegionAttention,
    UniformAttention,
)
from attnrl.networks.attention.base import compute_normalized_entropy

SHAPE = (5, 3, 2)
HIDDEN_SIZE = 4
SCORE_WIDTH = 6
WEIGHT_FLOOR = 0.3
POOLING_WIDTH = 4


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return torch.rand(2, *SHAPE), torch.randn(2, HIDDEN_SIZE)


def create_attention(attention_class, as_published=False):
    values = dict.fromkeys(["rescale_channels", "rescale_regions", "position_code", "layer_norm"], not as_published)
    values |= {
        "heads": 1,
        "score_width": SCORE_WIDTH,
        "weight_floor": 0 if as_published else WEIGHT_FLOOR,
        "pooling_width": POOLING_WIDTH,
    }
    keys = ATTENTION_KEYS[f"attnrl.networks.{attention_class.__name__}"]
    return attention_class(SHAPE, HIDDEN_SIZE, **{key: values[key] for key in keys})


@pytest.mark.parametrize(("target", "keys"), ATTENTION_KEYS.items())
def test_the_report_lists_the_keys_that_each_attention_reads(target, keys):
    assert set(inspect.signature(pkgutil.resolve_name(target)).parameters) == {"shape", "hidden_size", *keys}


def compute_reference_weights(score, items, hidden, as_published):
    exponentials = [
        torch.exp(score.out.weight[0] @ torch.tanh(score.item.weight @ item + score.hidden(hidden))) for item in items
    ]
    floor = 0 if as_published else WEIGHT_FLOOR
    return torch.stack([(1 - floor) * value / sum(exponentials) + floor / len(items) for value in exponentials])


def get_regions(features):
    return [features[:, row, column] for row in range(SHAPE[1]) for column in range(SHAPE[2])]


def compute_reference_pooling(pool, features, weights, as_published):
    if as_published:
        return sum(weight * region for weight, region in zip(weights, get_regions(features), strict=True))
    regions = get_regions(features)
    code = pool.code.view(len(weights), len(features), POOLING_WIDTH)
    total = torch.stack(
        [
            sum(weights[i] * regions[i][c] * code[i, c, j] for i in range(len(regions)))
            for c in range(len(features))
            for j in range(POOLING_WIDTH)
        ]
    )
    total = total * len(regions)
    return (total - total.mean()) / torch.sqrt(total.var(correction=0) + 1e-5)


def compute_reference_vam(vam, features, hidden, as_published):
    weights = compute_reference_weights(vam.score, get_regions(features), hidden, as_published)
    return compute_reference_pooling(vam.pool, features, weights, as_published), weights.view(SHAPE[1:])


def compute_reference_fam(fam, features, hidden, as_published):
    weights = compute_reference_weights(fam.score, [channel.flatten() for channel in features], hidden, as_published)
    gain = 1 if as_published else len(features)
    return torch.stack([gain * weight * channel for weight, channel in zip(weights, features, strict=True)]), weights


@pytest.mark.parametrize("as_published", [True, False])
def test_vam_matches_the_reference(inputs, as_published):
    vam = create_attention(RegionAttention, as_published)
    maps = Maps()
    attended = vam(*inputs, maps).features
    for n, (features, hidden) in enumerate(zip(*inputs, strict=True)):
        assert_close((attended[n], maps["regions"][n]), compute_reference_vam(vam, features, hidden, as_published))


@pytest.mark.parametrize("as_published", [True, False])
def test_fam_matches_the_reference(inputs, as_published):
    fam = create_attention(ChannelAttention, as_published)
    maps = Maps()
    attended = fam(*inputs, maps).features
    for n, (features, hidden) in enumerate(zip(*inputs, strict=True)):
        weighted, weights = compute_reference_fam(fam, features, hidden, as_published)
        assert_close((attended[n], maps["channels"][n]), (torch.cat(get_regions(weighted)), weights))


@pytest.mark.parametrize("as_published", [True, False])
def test_dam_is_fam_then_vam(inputs, as_published):
    dam = create_attention(DoubleAttention, as_published)
    maps = Maps()
    attended = dam(*inputs, maps).features
    for n, (features, hidden) in enumerate(zip(*inputs, strict=True)):
        weighted, _ = compute_reference_fam(dam.channels, features, hidden, as_published)
        assert_close(
            (attended[n], maps["regions"][n]), compute_reference_vam(dam.regions, weighted, hidden, as_published)
        )


def test_uniform_is_dam_with_equal_weights(inputs):
    dam, uniform = create_attention(DoubleAttention), create_attention(UniformAttention)
    uniform.pool.load_state_dict(dam.regions.pool.state_dict())
    attended = uniform(*inputs, Maps()).features
    assert_close(attended, dam(*inputs, Maps(equalize=True)).features)
    assert_close(attended[0], compute_reference_pooling(uniform.pool, inputs[0][0], [1 / 6] * 6, as_published=False))


def test_rescaled_pooling_preserves_the_norm_of_the_features():
    torch.manual_seed(0)
    features = torch.rand(16, 64, 7, 7)
    uniform = UniformAttention((64, 7, 7), HIDDEN_SIZE, 24, rescale_regions=True, position_code=True, layer_norm=False)
    assert uniform(features, None, Maps()).features.norm().item() == pytest.approx(features.norm().item(), rel=0.1)


def apply_convolution(layer, x):
    return F.conv2d(x, layer.weight, layer.bias, padding="same")


@pytest.mark.parametrize("squash", [False, True])
def test_branch_takes_the_maximum_as_value_and_attends_residually(inputs, squash):
    branch = BranchAttention(SHAPE, HIDDEN_SIZE, [7, 9], 3, squash)
    maps = Maps()
    g = inputs[0]
    attended = branch(*inputs, maps)
    f = apply_convolution(
        branch.value_map.layer, apply_convolution(branch.value[2], apply_convolution(branch.value[0], g).relu()).relu()
    )
    applied = f.sigmoid() if squash else f
    assert_close(attended.value, torch.stack([value_map.max() for value_map in f]))
    assert_close(maps["value"], applied[:, 0])
    assert_close(
        attended.features[0], torch.cat(get_regions(apply_convolution(branch.policy[0], (1 + applied) * g).relu()[0]))
    )


def test_mask_applies_a_separate_mask_to_each_branch(inputs):
    mask = MaskAttention(SHAPE, HIDDEN_SIZE, [7], 3)
    maps = Maps()
    g = inputs[0]
    attended = mask(*inputs, maps)
    policy_mask_weights = apply_convolution(mask.policy_mask, g).sigmoid()
    value_mask_weights = apply_convolution(mask.value_mask, g).sigmoid()
    assert_close((maps["policy"], maps["value"]), (policy_mask_weights[:, 0], value_mask_weights[:, 0]))
    assert_close(
        attended.features[0],
        torch.cat(get_regions(apply_convolution(mask.policy[0], policy_mask_weights * g).relu()[0])),
    )
    masked = (value_mask_weights * apply_convolution(mask.value[0], g).relu())[0]
    assert_close(attended.value[0], mask.value_out(torch.cat(get_regions(masked)))[0])


@pytest.mark.parametrize(
    ("weights", "expected"),
    [([0.25] * 4, 1), ([0, 0, 1, 0], 0), ([0.5, 0.5, 0, 0], math.log(2) / math.log(4)), ([-1, -1, -1, 2], 0)],
)
def test_entropy_is_0_for_one_hot_and_1_for_uniform_weights(weights, expected):
    assert compute_normalized_entropy(torch.tensor([weights])).item() == pytest.approx(expected, abs=1e-6)
