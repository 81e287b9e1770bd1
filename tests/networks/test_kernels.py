"""The custom convolutions and oneDNN kernels against PyTorch's layers, and the fallback to those layers."""

from functools import cache
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from attnrl.networks.encoders import ConvEncoder
from attnrl.networks.kernels import convolutions, prepacked
from attnrl.networks.kernels.convolutions import PackedConv2d
from attnrl.networks.kernels.deferred import DeferredGradientContext, Linear
from attnrl.runtime.hardware import has_native_bf16


@pytest.mark.parametrize("onednn", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
@pytest.mark.parametrize(
    "layers",
    [
        [[8, 8, 4, 0], [6, 4, 2, 0], [5, 3, 1, 0]],
        [[4, 3, 2, 1], [1, 2, 2, 0], [3, 1, 1, 0]],
        [[4, 4, 2, 0], [4, 4, 2, 0]],  # the second layer's input has an odd width
    ],
)
def test_deferred_convolutions_match_pytorch(monkeypatch, layers, dtype, tolerance, onednn):
    if not onednn:
        monkeypatch.setattr(prepacked, "is_supported", lambda x: False)
    monkeypatch.setattr(convolutions, "_MAX_CHUNK_BYTES", 100_000)  # five steps then form uneven chunks
    torch.manual_seed(0)
    encoder = ConvEncoder((2, 44, 44), layers).to(dtype)
    context = DeferredGradientContext(encoder)
    steps = torch.randn(5, 2, 2, 44, 44, dtype=dtype)

    def apply_plain_layers(x):
        for layer in list(encoder.layers)[::2]:
            x = F.conv2d(x, layer.weight, layer.bias, layer.stride, layer.padding).relu()
        return x

    for _ in range(2):
        with context.defer_gradients():
            features = torch.stack([encoder(x) for x in steps])
        expected = torch.stack([apply_plain_layers(x) for x in steps])
        pairs = zip(
            [features, *context.compute_gradients(features.sin().sum())],
            [expected, *torch.autograd.grad(expected.sin().sum(), context.parameters)],
            strict=True,
        )
        for actual_tensor, expected_tensor in pairs:
            assert (actual_tensor - expected_tensor).norm() < tolerance * expected_tensor.norm()
        for parameter in context.parameters:  # the next iteration must use the new weights
            parameter.data += 0.05


def test_a_layer_that_a_user_adds_to_the_convolutions_is_never_skipped():
    encoder = ConvEncoder((1, 16, 16), [[4, 3, 1, 0]])
    x = torch.randn(2, 1, 16, 16)
    encoder.layers.extend([torch.nn.MaxPool2d(2), torch.nn.ReLU()])
    with DeferredGradientContext(encoder).defer_gradients():
        assert encoder(x).shape == (2, 4, 7, 7)


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_the_packed_convolution_matches_pytorch(dtype, tolerance, requires_grad):
    layer = PackedConv2d(3, 5, 8, 4).to(dtype)
    x = torch.randn(2, 3, 20, 28, dtype=dtype, requires_grad=requires_grad)
    assert_close(layer(x), F.conv2d(x, layer.weight, layer.bias, stride=4), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("hooked_index", [0, 1, 2], ids=["packed convolution", "relu", "convolution"])
def test_forward_hooks_run_in_deferred_gradient_mode_and_do_not_change_the_gradients(hooked_index):
    torch.manual_seed(0)
    encoder = ConvEncoder((2, 44, 44), [[8, 8, 4, 0], [6, 4, 2, 0]])
    context = DeferredGradientContext(encoder)
    steps = torch.randn(3, 2, 2, 44, 44)

    def compute_gradients():
        with context.defer_gradients():
            loss = torch.stack([encoder(x) for x in steps]).sin().sum()
        return context.compute_gradients(loss)

    expected_gradients = compute_gradients()
    expected_outputs = [torch.nn.Sequential(*list(encoder.layers)[: hooked_index + 1])(x) for x in steps]
    outputs = []
    encoder.layers[hooked_index].register_forward_hook(lambda _, __, output: outputs.append(output.clone()))
    assert_close(compute_gradients(), expected_gradients, atol=1e-4, rtol=1e-4)
    assert_close(outputs, expected_outputs)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of PyTorch has no oneDNN")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_onednn_operators_are_supported(dtype):
    if dtype == torch.bfloat16 and not has_native_bf16():
        pytest.skip("this CPU has no native bf16")
    assert prepacked.is_supported(torch.zeros(1, dtype=dtype))


@pytest.mark.parametrize("fault", ["missing", "changed_signature", "wrong_result"])
@pytest.mark.parametrize("operator_name", ["_linear_pointwise", "_convolution_pointwise"])
def test_a_faulty_onednn_operator_falls_back_to_the_plain_layers(monkeypatch, operator_name, fault):
    operator = getattr(torch.ops.mkldnn, operator_name).default
    replacements = {
        "missing": SimpleNamespace(),
        "changed_signature": SimpleNamespace(default=lambda *args: operator(*args[:2])),
        "wrong_result": SimpleNamespace(default=lambda *args: operator(*args) + 1),
    }
    monkeypatch.setattr(torch.ops.mkldnn, operator_name, replacements[fault])
    monkeypatch.setattr(prepacked, "_probe_operators", cache(prepacked._probe_operators.__wrapped__))  # a new cache
    network = torch.nn.Sequential(ConvEncoder((1, 12, 12), [[8, 3, 1, 0]]), torch.nn.Flatten(), Linear(800, 256))
    x = torch.randn(2, 1, 12, 12)
    assert not prepacked.is_supported(x)
    with torch.no_grad():
        expected = network(x)
        with DeferredGradientContext(network).defer_gradients():
            assert_close(network(x), expected)
