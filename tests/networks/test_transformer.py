"""The transformer core against a reference that keeps each episode's steps in a list."""

import pytest
import torch
from support import build_config, create_network
from torch.testing import assert_close

from attnrl.networks import Maps
from attnrl.networks.transformer import Transformer

INPUT_SIZE = 3
STEP_COUNT = 9
ENV_COUNT = 3


def create_inputs():
    torch.manual_seed(0)
    episode_start = torch.zeros(STEP_COUNT, ENV_COUNT, 1, dtype=torch.bool)
    episode_start[[0, 2, 3, 8], [1, 1, 1, 2]] = True
    return torch.randn(STEP_COUNT, ENV_COUNT, INPUT_SIZE), episode_start


def compute_reference(core, x, episode_start, is_equalized=False):
    """Return the outputs [T, H] and the maps [T, K] of one env."""
    head_count, head_size, window_size = core.lag_embeddings.shape
    history, outputs, maps = [], [], []
    for x_t, is_start in zip(x, episode_start, strict=True):
        token = core.embedding(x_t)
        query, key, value = core.query_key_value(core.attention_norm(token)).view(head_count, 3, -1).unbind(1)
        history = [*([] if is_start else history), (key, value)][-window_size:]
        indices = range(window_size - len(history), window_size)
        weights = torch.zeros(head_count, window_size)
        answers = []
        for head in range(head_count):
            scores = torch.stack(
                [
                    query[head] @ (key[head] + core.lag_embeddings[head, :, index]) / head_size**0.5
                    for index, (key, _) in zip(indices, history, strict=True)
                ]
            )
            head_weights = torch.full_like(scores, 1 / len(history)) if is_equalized else scores.softmax(0)
            weights[head, indices] = head_weights
            answers.append(sum(weight * value[head] for weight, (_, value) in zip(head_weights, history, strict=True)))
        token = token + core.attention_output(torch.cat(answers))
        outputs.append(token + core.feed_forward(token))
        maps.append(weights.mean(0))
    return torch.stack(outputs), torch.stack(maps)


def run_in_chunks(core, x, episode_start, chunk_size, equalize=False):
    state = torch.zeros(ENV_COUNT, core.state_size)
    outputs, time_maps = [], []
    for x_chunk, episode_start_chunk in zip(x.split(chunk_size), episode_start.split(chunk_size), strict=True):
        maps = Maps(equalize)
        output, state = core(x_chunk, state, episode_start_chunk, maps)
        outputs.append(output)
        time_maps.append(maps["time"].unflatten(0, output.shape[:2]))
    return torch.cat(outputs), torch.cat(time_maps), state


@pytest.mark.parametrize("chunk_size", [1, 2, STEP_COUNT])
@pytest.mark.parametrize(("window_size", "head_count"), [(1, 1), (4, 2), (12, 3)])
def test_outputs_maps_and_gradients_match_the_reference(window_size, head_count, chunk_size):
    x, episode_start = create_inputs()
    core = Transformer(INPUT_SIZE, 8, window_size, head_count)
    outputs, maps, state = run_in_chunks(core, x, episode_start, chunk_size)
    references = [compute_reference(core, x[:, index], episode_start[:, index]) for index in range(ENV_COUNT)]
    expected_outputs, expected_maps = (torch.stack(column, 1) for column in zip(*references, strict=True))
    assert_close((outputs, maps), (expected_outputs, expected_maps))
    assert_close(state, run_in_chunks(core, x, episode_start, 1)[2])
    assert_close(core.get_hidden_state(state), outputs[-1])
    actual, expected = (
        torch.autograd.grad(y.sin().sum(), list(core.parameters())) for y in (outputs, expected_outputs)
    )
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("equalize", [True, "time"])
def test_an_equalized_map_is_uniform_over_the_steps_of_the_episode(equalize):
    x, episode_start = create_inputs()
    core = Transformer(INPUT_SIZE, 8, 4, 2)
    outputs, maps, _ = run_in_chunks(core, x, episode_start, STEP_COUNT, equalize)
    assert_close((outputs[:, 1], maps[:, 1]), compute_reference(core, x[:, 1], episode_start[:, 1], is_equalized=True))
    assert maps[1, 1].tolist() == [0, 0, 0.5, 0.5]


def test_the_network_has_the_configured_window_and_heads():
    network = create_network(build_config("env=recall model=transformer model.memory_steps=5 model.memory_heads=2"))
    assert network.core.lag_embeddings.shape == (2, 32, 5)
    assert network(*network.create_example_inputs()).maps["time"].tolist() == [[0, 0, 0, 0, 1]]
