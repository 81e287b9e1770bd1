"""The network pipeline: sequences, resets, precision, and each architecture against a plain reference."""

from itertools import batched

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import build_config, create_network
from torch.testing import assert_close
from toy_networks import GRUCore

from attnrl.experience.action_selection import ActionSelector
from attnrl.networks.cores import GRU, LSTM, Conv1dLSTM
from attnrl.networks.kernels.deferred import DeferredGradientContext
from attnrl.networks.layers import set_precision

CUSTOM_CORE = "model.memory=toy_networks.GRUCore"
RECURRENT_OVERRIDES = [
    f"env=catch attention={name}"
    for name in ("none", "uniform", "vam", "fam", "dam", "branch", "mask", "self", "query")
]
RECURRENT_OVERRIDES += ["env=recall model=lstm", "env=recall model=conv1d_lstm", "env=catch algo=dqn attention=dam"]
RECURRENT_OVERRIDES += ["env=catch attention=dam model.layer_norm=true", f"env=catch attention=dam {CUSTOM_CORE}"]
RECURRENT_OVERRIDES += ["env=recall model=gru", "env=recall model=transformer"]
RECURRENT_OVERRIDES += ["env=catch attention=dam attention.heads=4 model.memory=transformer model.memory_steps=6"]
ALL_OVERRIDES = [*RECURRENT_OVERRIDES, "env=catch attention=ff", "env=recall model=mlp"]


def create_sequence(network, step_count=5, env_count=2, episode_start_step=3):
    """Return random observations, and `episode_start` with a new episode in env 0 at step `episode_start_step`."""
    spec = network.normalizer.spec
    observations = torch.rand(step_count, env_count, *spec.shape) * (255 if spec.is_image else 1)
    episode_start = torch.zeros(step_count, env_count, dtype=torch.bool)
    episode_start[episode_start_step, 0] = True
    return observations, episode_start


def run_step_by_step(network, observations, episode_start):
    state = network.get_initial_state(episode_start.shape[1])
    outputs = []
    for t in range(len(episode_start)):
        outputs.append(network(observations[t : t + 1], state, episode_start[t : t + 1]))
        state = outputs[-1].state
    return torch.cat([output.logits for output in outputs]), torch.cat([output.value for output in outputs]), state


@pytest.mark.parametrize("overrides", ALL_OVERRIDES)
def test_acting_step_by_step_equals_learning_on_the_sequence(overrides):
    network = create_network(build_config(overrides))
    observations, episode_start = create_sequence(network)
    assert_close(
        run_step_by_step(network, observations, episode_start),
        network(observations, network.get_initial_state(2), episode_start)[:3],
    )


@pytest.mark.parametrize("overrides", RECURRENT_OVERRIDES)
def test_gradients_flow_back_in_time_but_not_across_episodes_or_from_the_future(overrides):
    network = create_network(build_config(overrides))
    observations, episode_start = create_sequence(network, step_count=6)
    logits = network(observations.requires_grad_(), network.get_initial_state(2), episode_start).logits
    (gradient,) = torch.autograd.grad(logits[4].square().sum(), observations)
    has_gradient = gradient.flatten(2).abs().sum(2).T > 0
    assert has_gradient.tolist() == [[False, False, False, True, True, False], [True] * 5 + [False]]


@pytest.mark.parametrize("overrides", ALL_OVERRIDES)
def test_outputs_after_an_episode_start_do_not_depend_on_earlier_steps(overrides):
    network = create_network(build_config(overrides))
    observations, episode_start = create_sequence(network)
    # The transformer masks a sequence's earlier episodes with zero weights, which do not cancel NaN.
    invalid_value = 1e6 if overrides.endswith("model=transformer") else torch.nan
    with_invalid_state = network(observations, network.get_initial_state(2) + invalid_value, episode_start)
    with_zero_state = network(observations[3:], network.get_initial_state(2), episode_start[3:])
    assert_close(
        (with_invalid_state.logits[3:, 0], with_invalid_state.value[3:, 0]),
        (with_zero_state.logits[:, 0], with_zero_state.value[:, 0]),
    )


@pytest.mark.parametrize("overrides", ALL_OVERRIDES)
def test_deferred_weight_gradients_equal_those_of_autograd(overrides):
    network = create_network(build_config(overrides))
    observations, episode_start = create_sequence(network)

    def compute_loss():
        logits, values, _ = run_step_by_step(network, observations, episode_start)
        return logits.sin().sum() + values.square().sum()

    expected = torch.autograd.grad(compute_loss(), list(network.parameters()))
    context = DeferredGradientContext(network)
    for _ in range(2):  # no state may remain from the previous iteration
        with context.defer_gradients():
            loss = compute_loss()
        assert_close(context.compute_gradients(loss), list(expected), atol=1e-4, rtol=1e-4)


def test_frozen_layers_get_no_gradient():
    network = create_network(build_config("env=catch"))
    network.encoder.layers[0].requires_grad_(False)
    network.core.recurrent.requires_grad_(False)
    context = DeferredGradientContext(network)
    observations, episode_start = create_sequence(network)
    expected = torch.autograd.grad(
        run_step_by_step(network, observations, episode_start)[1].sum(), context.parameters, materialize_grads=True
    )
    with context.defer_gradients():
        loss = run_step_by_step(network, observations, episode_start)[1].sum()
    assert_close(context.compute_gradients(loss), list(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("attention", ["ff", "none", "dam"])
def test_deferred_gradient_mode_gives_the_same_outputs_for_any_batch_shape(attention):
    network = create_network(build_config(f"env=catch attention={attention}"))
    observations, episode_start = create_sequence(network)
    batches = [
        (observations[:t, :b], network.get_initial_state(b), episode_start[:t, :b]) for t, b in [(1, 2), (1, 1), (4, 2)]
    ]
    with torch.no_grad():
        expected = [network(*batch) for batch in batches]
        with DeferredGradientContext(network).defer_gradients():
            assert_close([network(*batch) for batch in batches], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "attention", ["ff", "dam", "branch", "mask", "self model.memory=gru", "query model.memory=transformer"]
)
def test_bf16_approximates_fp32_and_keeps_values_and_state_in_fp32(attention):
    network = create_network(build_config(f"env=catch attention={attention}"))
    observations, episode_start = create_sequence(network)
    expected = network(observations.byte(), network.get_initial_state(2), episode_start)
    set_precision(network, torch.bfloat16)
    assert next(network.encoder.parameters()).dtype == torch.bfloat16
    assert_close(
        network(observations.byte(), network.get_initial_state(2), episode_start)[:3],
        expected[:3],
        atol=0.06,
        rtol=0.05,
    )


def test_ling2020_has_the_published_feature_map_sizes():
    network = create_network(build_config("experiment=ling2020 env.id=Breakout"))
    x = torch.zeros(1, 1, 84, 84)
    sizes = []
    for layer in network.encoder.layers[::2]:
        sizes.append(tuple((x := layer(x)).shape[1:]))
    assert sizes == [(64, 42, 42), (64, 21, 21), (128, 11, 11), (128, 6, 6)]
    maps = ActionSelector(network, 1, None).compute_output(np.zeros((1, 1, 84, 84), np.uint8)).maps
    assert {name: weights.shape[1:] for name, weights in maps.items()} == {"channels": (128,), "regions": (6, 6)}


def test_nature_with_ff_has_the_standard_parameter_count():
    network = create_network(build_config("env.id=Breakout attention=ff"))
    assert sum(parameter.numel() for parameter in network.parameters()) == 8224 + 32832 + 36928 + 1606144 + 513 * 5


def test_the_fukui_encoder_has_two_convolutions_with_a_branch_and_four_without():
    def get_filter_counts(module):
        return [layer.out_channels for layer in module.modules() if isinstance(layer, torch.nn.Conv2d)]

    branch, baseline = (
        create_network(build_config("experiment=fukui", f"attention={name}")) for name in ("branch", "none")
    )
    assert (len(get_filter_counts(branch.encoder)), len(get_filter_counts(baseline.encoder))) == (2, 4)
    assert get_filter_counts(branch.attention) == [64, 512, 1, 64]


def test_the_lstm_matches_pytorch():
    core, reference = LSTM(3, 4), torch.nn.LSTM(3, 4)
    order = torch.arange(16).view(4, 4)[[0, 1, 3, 2]].flatten()  # PyTorch has the candidate third
    weights = core.input.weight, core.recurrent.weight, core.input.bias, torch.zeros(16)
    reference.load_state_dict({name: w[order] for name, w in zip(reference.state_dict(), weights, strict=True)})
    x = torch.randn(6, 2, 3)
    assert_close(core(x, torch.zeros(2, 8), torch.zeros(6, 2, 1, dtype=torch.bool))[0], reference(x)[0])


def test_the_gru_matches_pytorch():
    core, reference = GRU(3, 4), torch.nn.GRU(3, 4)
    weights = core.input.weight, core.recurrent.weight, core.input.bias, core.recurrent.bias
    reference.load_state_dict(dict(zip(reference.state_dict(), weights, strict=True)))
    x, state = torch.randn(6, 2, 3), torch.randn(2, 4)
    assert_close(core(x, state, torch.zeros(6, 2, 1, dtype=torch.bool))[0], reference(x, state[None])[0])


def test_a_custom_core_gives_the_same_outputs_for_a_sequence_as_step_by_step():
    core = GRUCore(3, 4)
    x = torch.randn(6, 2, 3)
    initial_state = torch.rand(2, core.state_size)
    episode_start = torch.zeros(6, 2, 1, dtype=torch.bool)
    episode_start[[0, 2, 3], [1, 0, 0]] = True
    outputs, final_state = core(x, initial_state, episode_start)
    for env_index in range(2):
        state = initial_state[[env_index]]
        for t in range(len(x)):
            if episode_start[t, env_index]:
                state = torch.zeros_like(state)
            output, state = core.compute_step(x[t, [env_index]], state)
            assert_close(outputs[t, env_index], output[0])
        assert_close(final_state[env_index], state[0])
    assert final_state[:, -1].tolist() == [3, 6]  # the steps since each env's last reset


def test_layer_norm_matches_a_plain_reference():
    network = create_network(build_config("env=catch attention=ff model.layer_norm=true model.head_sizes=[8]"))
    for module in network.modules():
        if isinstance(module, torch.nn.LayerNorm):
            torch.nn.init.normal_(module.weight)
            torch.nn.init.normal_(module.bias)
    observations, episode_start = create_sequence(network)

    def apply_norm_and_relu(x, norm):
        """Normalize over axis 1 only: the channels of a feature map, or the features of a vector."""
        x = x.movedim(1, -1)
        x = (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()
        return (x * norm.weight + norm.bias).relu().movedim(-1, 1)

    x = observations.flatten(0, 1) / 255
    for convolution, norm, _ in batched(network.encoder.layers, 3, strict=True):
        x = apply_norm_and_relu(F.conv2d(x, convolution.weight, convolution.bias, convolution.stride), norm)
    x = x.permute(0, 2, 3, 1).flatten(1)
    for linear, norm, _ in (network.core.layer, network.head.layers):
        x = apply_norm_and_relu(F.linear(x, linear.weight, linear.bias), norm)
    output = network(observations, network.get_initial_state(2), episode_start)
    assert_close(output.logits.flatten(0, 1), network.head.actions(x), atol=1e-4, rtol=1e-4)
    assert_close(output.value.flatten(), network.head.value(x)[:, 0], atol=1e-4, rtol=1e-4)


def test_the_convolution_over_time_is_a_left_padded_conv1d():
    core = Conv1dLSTM(2, 4, kernel_size=3)
    x = torch.randn(6, 5, 2)
    episode_start = torch.zeros(6, 5, 1).bool()
    kernel = core.convolution.weight.view(2, 3, 2).transpose(1, 2)
    convolved = F.conv1d(F.pad(x.permute(1, 2, 0), (2, 0)), kernel, core.convolution.bias).permute(2, 0, 1)
    expected = core.lstm(convolved, torch.zeros(5, 8), episode_start)[0]
    assert_close(core(x, torch.zeros(5, core.state_size), episode_start)[0], expected)


@pytest.mark.parametrize("attention", ["branch", "mask"])
def test_a_value_branch_makes_the_q_head_dueling(attention):
    network = create_network(build_config(f"env=catch algo=dqn attention={attention}"))
    observations, episode_start = create_sequence(network)
    branch_values = []
    network.attention.register_forward_hook(lambda _, __, attended: branch_values.append(attended.value))
    assert_close(
        network(observations, network.get_initial_state(2), episode_start).logits.mean(-1).flatten(), branch_values[0]
    )


def test_pixels_are_centered_on_their_means_with_unit_std():
    network = create_network(build_config("env=catch"))
    frames = np.random.default_rng(0).integers(256, size=(500, 1, 60, 60), dtype=np.uint8)
    network.normalizer.calibrate_statistics(frames)
    normalized = network.normalizer(torch.tensor(frames))
    assert normalized.mean(0).abs().max() < 0.01 and normalized.std() == pytest.approx(1, abs=0.02)


def test_actions_are_drawn_from_the_policy():
    network = create_network(build_config("env=catch attention=ff env.frame_size=36"))
    network.head.actions.layer.bias.data = torch.tensor([0.1, 0.2, 0.7]).log()
    actions, _ = ActionSelector(network, 4000, np.random.default_rng(0)).select_actions(
        np.zeros((4000, 1, 36, 36), np.uint8)
    )
    assert np.bincount(actions) / 4000 == pytest.approx([0.1, 0.2, 0.7], abs=0.025)


@pytest.mark.parametrize(("carry_state", "expected_equal"), [("true", False), ("false", True)])
def test_actions_depend_on_earlier_observations_only_with_carry_state(carry_state, expected_equal):
    selector = ActionSelector(
        create_network(build_config(f"experiment=chang2022 algo.carry_state={carry_state}")),
        1,
        np.random.default_rng(0),
    )
    first_logits, second_logits = (selector.select_actions(np.ones((1, 2), np.float32))[1].logits for _ in range(2))
    assert torch.equal(first_logits, second_logits) == expected_equal
