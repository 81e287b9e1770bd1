"""FLOP counts against their formulas, and `model.parameter_count`."""

import copy
import re

import pytest
import torch
from support import build_config, create_network

from attnrl.envs.probe import probe_env
from attnrl.errors import UserError
from attnrl.networks import size
from attnrl.networks.kernels.deferred import DeferredGradientContext
from attnrl.networks.layers import set_precision
from attnrl.networks.size import count_flops, count_parameters, resolve_parameter_count

TORCH_ATTENTION = "attention._target_=toy_attentions.TorchAttention"
# On Catch: each convolution's positions, filters and inputs.
ENCODER_FLOPS = 2 * (14**2 * 32 * 8**2 + 6**2 * 64 * 4**2 * 32 + 4**2 * 64 * 3**2 * 64)


def resolve_size(overrides, parameter_count):
    cfg = build_config(overrides)
    cfg.model.parameter_count = parameter_count
    resolve_parameter_count(cfg, probe_env(cfg.env).spec)
    return cfg


def test_flops_follow_the_formula_in_any_precision_and_mode():
    network = create_network(build_config("env=catch attention=ff"))
    expected = ENCODER_FLOPS + 2 * (1024 * 512 + 512 * 4)
    assert count_flops(network) == expected
    set_precision(network, torch.bfloat16)
    with torch.no_grad(), DeferredGradientContext(network).defer_gradients():
        assert count_flops(network.train()) == expected
        assert network.training and network.encoder.layers.is_deferred


def test_flops_include_dot_products_that_are_written_as_a_product_and_a_sum():
    vam, uniform = (create_network(build_config(f"env=catch attention={name}")) for name in ("vam", "uniform"))
    products = 2 * (16 * 64 * 64 + 256 * 64 + 16 * 64)
    assert count_flops(vam) - count_flops(uniform) == products + 3 * 16 + 64  # the scalar factors


def test_flops_include_the_fused_layers_of_pytorch():
    network = create_network(build_config("env=catch model.hidden_size=32", TORCH_ATTENTION))
    lstm_step_flops = [2 * 4 * 32 * (input_size + 32) for input_size in (64, 32)]
    attention_flops = 2 * (4 * 16 * 32 * 32 + 2 * 16 * 16 * 32)
    expected = 16 * lstm_step_flops[0] + attention_flops + lstm_step_flops[1] + 2 * 32 * 4
    assert count_flops(network) - ENCODER_FLOPS == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("overrides", "parameter_count"),
    [
        *((f"env=catch attention={name}", 300_000) for name in ("ff", "none", "dam", "self", "query", "mask")),
        ("env=catch attention=vam model.memory=transformer", 300_000),
        ("env=catch model.memory=toy_networks.GRUCore", 2_000_000),
        (f"env=catch {TORCH_ATTENTION}", 1_000_000),
        *((f"env=recall model={name}", 50_000) for name in ("mlp", "gru", "transformer")),
    ],
)
def test_each_variant_is_within_2_percent_after_few_builds(overrides, parameter_count, monkeypatch):
    built_configs = []
    build_network = size.build_network
    monkeypatch.setattr(size, "build_network", lambda cfg, spec: built_configs.append(cfg) or build_network(cfg, spec))
    cfg = resolve_size(overrides, parameter_count)
    assert count_parameters(create_network(cfg)) == pytest.approx(parameter_count, rel=0.02)
    assert len(built_configs) <= 10

    stored = copy.deepcopy(cfg)
    resolve_parameter_count(stored, probe_env(cfg.env).spec)
    assert stored == cfg


@pytest.mark.parametrize("target_count", [1, 5, 1000, 12_345, 10**6, 10**30])
@pytest.mark.parametrize("count_at_width", [lambda width: 3 + width**3, lambda width: 3 + 50 * width**0.5])
def test_the_search_brackets_the_target_if_the_count_is_not_quadratic(count_at_width, target_count):
    widths = range(1, 2000)
    below = [width for width in widths if count_at_width(width) < target_count]
    above = [width for width in widths if count_at_width(width) >= target_count]
    assert size._search_widths(count_at_width, target_count, widths) == below[-1:] + above[:1]


@pytest.mark.parametrize(
    ("parameter_count", "message"),
    [
        (1_000, "attention=none with model=nature has at least 75,952 parameters at model.hidden_size=1."),
        (78_000, "has 75,952 parameters at model.hidden_size=1 and 80,068 parameters at model.hidden_size=2."),
        (10**15, "model.parameter_count=1000000000000000 needs more memory"),
    ],
)
def test_an_unreachable_count_is_rejected_with_the_nearest_ones(parameter_count, message):
    with pytest.raises(UserError, match=re.escape(message)):
        resolve_size("env=catch attention=none", parameter_count)
