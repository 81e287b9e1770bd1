"""The attentions with several heads against plain references, on a feature map that is not square."""

import math
from dataclasses import asdict

import pytest
import torch
from support import build_config, create_network
from torch import nn
from torch.testing import assert_close

from attnrl.config.parsing import parse_config
from attnrl.errors import UserError
from attnrl.networks import DoubleAttention, Maps, QueryAttention, RegionAttention, SelfAttention, UniformAttention

CHANNELS, HEIGHT, WIDTH = SHAPE = (6, 3, 4)
REGION_COUNT = HEIGHT * WIDTH
HIDDEN_SIZE = 5
HEAD_COUNT = 2
WEIGHT_FLOOR = 0.3
POOLING = {"pooling_width": 4, "rescale_regions": True, "position_code": True, "layer_norm": False}
SCORING = {"heads": HEAD_COUNT, "score_width": CHANNELS, "weight_floor": WEIGHT_FLOOR}
ARGUMENTS_BY_CLASS = {
    RegionAttention: SCORING,
    DoubleAttention: SCORING | {"rescale_channels": True},
    QueryAttention: SCORING,
    SelfAttention: {"heads": HEAD_COUNT, "score_width": CHANNELS},
}


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return torch.rand(2, *SHAPE), torch.randn(2, HIDDEN_SIZE)


def create_attention(attention_class, **arguments):
    return attention_class(SHAPE, HIDDEN_SIZE, **ARGUMENTS_BY_CLASS[attention_class] | POOLING | arguments)


def get_regions(features):
    return torch.stack([features[:, row, column] for row in range(HEIGHT) for column in range(WIDTH)])


def compute_reference_pooling(pool, regions, weights):
    """`weights` is [heads, regions]. Each head pools a consecutive group of channels."""
    code = pool.code.view(REGION_COUNT, CHANNELS, -1)
    outputs = []
    for channel in range(CHANNELS):
        head_weights = weights[channel * len(weights) // CHANNELS]
        outputs.append(sum(head_weights[i] * regions[i, channel] * code[i, channel] for i in range(REGION_COUNT)))
    return REGION_COUNT * torch.cat(outputs)


def compute_reference_weights(scores):
    exponentials = torch.tensor(scores).exp()
    return (1 - WEIGHT_FLOOR) * exponentials / exponentials.sum(1, keepdim=True) + WEIGHT_FLOOR / REGION_COUNT


@torch.no_grad()
def test_vam_with_several_heads_matches_the_reference(inputs):
    vam = create_attention(RegionAttention)
    maps = Maps()
    attended = vam(*inputs, maps).features
    for n, (features, hidden) in enumerate(zip(*inputs, strict=True)):
        regions = get_regions(features)
        activations = [torch.tanh(vam.score.item(region) + vam.score.hidden(hidden)) for region in regions]
        weights = compute_reference_weights([[row @ item for item in activations] for row in vam.score.out.weight])
        assert_close(maps["regions"][n], weights.view(HEAD_COUNT, HEIGHT, WIDTH))
        assert_close(attended[n], compute_reference_pooling(vam.pool, regions, weights))


def test_uniform_is_dam_with_several_equalized_heads(inputs):
    dam = create_attention(DoubleAttention)
    uniform = UniformAttention(SHAPE, HIDDEN_SIZE, **POOLING)
    uniform.pool.load_state_dict(dam.regions.pool.state_dict())
    assert_close(dam(*inputs, Maps(equalize=True)).features, uniform(*inputs, Maps()).features)


@torch.no_grad()
def test_query_matches_the_reference(inputs):
    attention = create_attention(QueryAttention)
    maps = Maps()
    attended = attention(*inputs, maps).features
    basis = torch.tensor(
        [
            [
                math.cos(math.pi * u * (row + 0.5) / HEIGHT) * math.cos(math.pi * v * (column + 0.5) / WIDTH)
                for u in range(HEIGHT)
                for v in range(WIDTH)
            ]
            for row in range(HEIGHT)
            for column in range(WIDTH)
        ]
    )
    for n, (features, hidden) in enumerate(zip(*inputs, strict=True)):
        regions = get_regions(features)
        keys = torch.cat([regions, basis], dim=1)
        queries = attention.query(hidden).view(HEAD_COUNT, -1)
        weights = compute_reference_weights([[query @ key / len(key) ** 0.5 for key in keys] for query in queries])
        locations = [(head_weights[:, None] * basis).sum(0) for head_weights in weights]
        assert_close(maps["regions"][n], weights.view(HEAD_COUNT, HEIGHT, WIDTH))
        assert_close(attended[n], torch.cat([compute_reference_pooling(attention.pool, regions, weights), *locations]))


@torch.no_grad()
@pytest.mark.parametrize(("equalize", "uniform_heads"), [(False, []), ("regions[1]", [1]), (True, [0, 1])])
def test_self_attention_matches_pytorch_and_equalizing_a_head_zeroes_its_queries(inputs, equalize, uniform_heads):
    attention = create_attention(SelfAttention)
    maps = Maps(equalize)
    attended = attention(*inputs, maps).features

    reference = nn.MultiheadAttention(CHANNELS, HEAD_COUNT)
    reference.in_proj_weight.copy_(attention.query_key_value.weight)
    reference.in_proj_bias.copy_(attention.query_key_value.bias)
    reference.out_proj = nn.Linear(CHANNELS, CHANNELS, bias=False)
    nn.init.eye_(reference.out_proj.weight)
    for parameter in (reference.in_proj_weight, reference.in_proj_bias):
        parameter.view(3, HEAD_COUNT, -1)[0, uniform_heads] = 0
    for n, features in enumerate(inputs[0]):
        regions = get_regions(features)
        tokens = attention.norm(regions + attention.position)
        answers, weights = reference(tokens, tokens, tokens, average_attn_weights=False)
        uniform_weights = torch.full((1, REGION_COUNT), 1 / REGION_COUNT)
        expected = compute_reference_pooling(attention.pool, regions + attention.output(answers), uniform_weights)
        assert_close(maps["regions"][n], weights.mean(1).view(HEAD_COUNT, HEIGHT, WIDTH))
        assert_close(attended[n], expected)


@pytest.mark.parametrize("attention_class", [RegionAttention, DoubleAttention, QueryAttention])
def test_equalizing_one_head_changes_only_its_map_and_its_channels(inputs, attention_class):
    attention = create_attention(attention_class)
    intact_maps, maps = Maps(), Maps("regions[1]")
    intact, attended = (attention(*inputs, each).features for each in (intact_maps, maps))
    assert_close(maps["regions"][:, 0], intact_maps["regions"][:, 0])
    assert_close(maps["regions"][:, 1], torch.full((2, HEIGHT, WIDTH), 1 / REGION_COUNT))
    pooled_difference = (attended - intact)[:, : CHANNELS * POOLING["pooling_width"]]
    assert pooled_difference.unflatten(1, (HEAD_COUNT, -1)).any(2).tolist() == [[False, True]] * 2


@pytest.mark.parametrize("attention_class", [RegionAttention, DoubleAttention, QueryAttention])
def test_the_heads_must_divide_the_channels(attention_class):
    with pytest.raises(UserError, match=r"attention\.heads=4 must divide the feature map's 6 channels"):
        create_attention(attention_class, heads=4)


def test_a_stored_run_without_the_heads_key_keeps_its_constructors_default():
    settings = asdict(build_config("env=catch attention=vam attention.heads=3"))
    settings["attention"] |= {"name": "custom", "_target_": "toy_attentions.DefaultHeadsAttention"}
    assert create_network(parse_config(settings)).attention.masks.out_channels == 3
    del settings["attention"]["heads"]
    assert create_network(parse_config(settings)).attention.masks.out_channels == 2
