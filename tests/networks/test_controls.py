"""`attention.equalize` and `algo.attention_entropy_weight`."""

import math

import pytest
import torch
from support import build_config, create_network
from torch.testing import assert_close

from attnrl.errors import UserError
from attnrl.networks.attention.base import compute_normalized_entropy
from attnrl.networks.auxiliary_losses import AuxiliaryLossCollector

GATE_ATTENTION = "attention._target_=toy_attentions.GateAttention"


def run_network(network, step_count=3):
    torch.manual_seed(1)
    observations = 255 * torch.rand(step_count, 2, *network.normalizer.spec.shape)
    return network(observations, network.get_initial_state(2), torch.zeros(step_count, 2, dtype=torch.bool))


@pytest.mark.parametrize(
    "overrides", [*(f"attention={name}" for name in ("dam", "self", "query", "branch", "mask")), GATE_ATTENTION]
)
def test_equalize_is_the_same_network_with_uniform_maps(overrides):
    cfg = build_config("env=catch", overrides)
    treatment = create_network(cfg)
    cfg.attention.equalize = True
    control = create_network(cfg)
    control.load_state_dict(treatment.state_dict())
    treatment.equalize_attention = True
    output = run_network(control.train())
    assert_close(output, run_network(treatment))
    for weights in output.maps.values():
        positions = weights.flatten(2 if weights.ndim == 4 else 1)
        assert_close(positions.amax(-1), positions.amin(-1))


@pytest.mark.parametrize(("attention", "is_time_map_uniform"), [("vam", False), ("none", True)])
def test_equalize_applies_to_the_time_map_only_if_it_is_the_only_map(attention, is_time_map_uniform):
    network = create_network(
        build_config(f"env=catch attention={attention} attention.equalize=true model.memory=transformer")
    )
    assert torch.allclose(run_network(network).maps["time"][:, -3:], torch.tensor(1 / 3)) == is_time_map_uniform


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("attention=uniform", "needs an attention map, and attention=uniform has none"),
        ("attention=ff model.memory=transformer", "needs an attention map, and attention=ff has none"),
        ("attention._target_=toy_attentions.UnappliedAttention", "must apply the weights that maps.show returns"),
    ],
)
def test_equalize_is_rejected_if_it_has_no_effect(overrides, message):
    with pytest.raises(UserError, match=message):
        create_network(build_config("env=catch attention.equalize=true", overrides))


def test_equalize_accepts_an_attention_that_samples_from_its_map():
    cfg = build_config("env=catch attention.equalize=true attention._target_=toy_attentions.SampledAttention")
    assert create_network(cfg).uniform_map_names == ("regions",)


def test_entropy_is_computed_for_each_head_and_has_a_finite_gradient_at_zero():
    weights = torch.tensor([[[[1.0, 0], [0, 0]], [[0, 0], [0.5, 0.5]]]], requires_grad=True)
    entropy = compute_normalized_entropy(weights)
    assert entropy.item() == pytest.approx((0 + math.log(2) / math.log(4)) / 2, abs=1e-5)
    assert torch.autograd.grad(entropy, weights)[0].isfinite().all()


@pytest.mark.parametrize("overrides", ["attention=dam attention.heads=2", "attention=none model.memory=transformer"])
def test_the_entropy_loss_is_the_mean_over_steps_and_maps(overrides):
    network = create_network(build_config("env=catch algo.attention_entropy_weight=0.5", overrides))
    collector = AuxiliaryLossCollector(network)
    step_maps = [run_network(network, step_count).maps for step_count in (1, 2, 3)]
    assert not collector.pop_losses()  # in evaluation mode
    entropies = torch.stack([compute_normalized_entropy(weights) for maps in step_maps for weights in maps.values()])
    run_network(network.train())
    assert_close(collector.pop_losses(), {"attention_entropy": -0.5 * entropies.mean()})


@pytest.mark.parametrize("weight", [1, -1])
@pytest.mark.parametrize("overrides", ["attention=self", GATE_ATTENTION])
def test_a_positive_weight_increases_the_entropy_and_a_negative_one_decreases_it(overrides, weight):
    network = create_network(build_config(f"env=catch algo.attention_entropy_weight={weight}", overrides)).train()
    (initial_map,) = run_network(network, 1).maps.values()
    AuxiliaryLossCollector(network).pop_losses()["attention_entropy"].backward()
    torch.optim.SGD(network.parameters(), lr=0.1).step()
    (final_map,) = run_network(network, 1).maps.values()
    assert weight * (compute_normalized_entropy(final_map) - compute_normalized_entropy(initial_map)) > 0
