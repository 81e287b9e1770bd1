import numpy as np
import pytest
import support
import torch
from scipy.ndimage import gaussian_filter
from torch.distributions import Normal, kl_divergence

import attnrl
from attnrl.envs import make_vector_env
from attnrl.inference.agent import compute_mean_observation
from attnrl.interpretability import perturbed_features
from attnrl.interpretability.attention_video import PRETRAINED_CHECKPOINT
from attnrl.interpretability.saliency import PerturbationSaliency

SPACES_ENV = "env=gym env.id=space_envs:Spaces-v0 algo=ppo attention=vam"


def create_perturbed_images(image, background, is_grid):
    """Return [h, w, C, H, W]."""
    foreground = image - background.astype(np.float32)
    _, height, width = image.shape
    if is_grid:
        return image - np.eye(height * width).reshape(height, width, 1, height, width) * foreground

    def blur(planes):
        return gaussian_filter(planes, 3 / 80 * height, mode="constant", truncate=6, axes=(1, 2))

    offsets = np.arange(height) + 0.5 - (np.arange(12)[:, None] + 0.5) * height / 12
    masks = np.exp(-0.5 * (offsets / (5 / 80 * height)) ** 2)
    blurred = blur(foreground) / blur(np.ones_like(foreground))
    return image + np.einsum("iy,jx->ijyx", masks, masks)[:, :, None] * (blurred - foreground)


@torch.no_grad()
def compute_reference_maps(network, observation, background, state):
    """Run the whole network on each perturbed image."""
    spec = network.normalizer.spec
    parts = spec.unpack_observations(torch.as_tensor(observation)[None, None])
    image = parts.main[0, 0].float()
    images = torch.as_tensor(create_perturbed_images(image.numpy(), background, spec.is_grid)).float()
    batch = torch.cat([image[None], images.flatten(0, 1)])[None]
    other_parts = [None if part is None else part.repeat(1, batch.shape[1], 1) for part in parts[1:]]
    episode_start = torch.zeros(batch.shape[:2], dtype=torch.bool)
    output = network.forward_parts(type(parts)(batch, *other_parts), state.repeat(batch.shape[1], 1), episode_start)
    logits, value = output.logits[0].double(), output.value[0]
    distances = 0.5 * (logits[1:] - logits[0]).square().sum(1)
    if spec.action_kind == "continuous":
        means, log_stds = logits.chunk(2, 1)
        distances = kl_divergence(Normal(means[0], log_stds[0].exp()), Normal(means[1:], log_stds[1:].exp())).sum(1)
    return [change.view(images.shape[:2]).numpy() for change in (distances, 0.5 * (value[1:] - value[0]).square())]


def compute_relative_errors(network, observation, background, state):
    """Return the largest error of each map, as a fraction of its maximum."""
    actual_maps = PerturbationSaliency(network, background).compute_maps(observation, state).values()
    expected_maps = compute_reference_maps(network, observation, background, state)
    pairs = zip(actual_maps, expected_maps, strict=True)
    return [np.abs(actual - expected).max() / expected.max() for actual, expected in pairs]


@pytest.mark.parametrize(
    "overrides",
    [
        "env=catch attention=dam",
        "env=catch attention=vam algo=pqn",
        "env=catch attention=vam model.convolutions=[[8,5,3,2],[8,3,1,1],[8,3,2,1]]",
        "env=catch attention=ff model.convolutions=[[4,6,6,0]]",
        f"{SPACES_ENV} +env.options.observation=image_and_vector +env.options.action=multi_discrete",
        f"{SPACES_ENV} +env.options.observation=grid +env.options.action=box",
        f"{SPACES_ENV} +env.options.observation=grid_and_text +env.options.mask=info model.memory=transformer",
    ],
)
def test_saliency_without_a_threshold_equals_the_reference(monkeypatch, overrides):
    monkeypatch.setattr(perturbed_features, "_MIN_RELATIVE_ENERGY", 0)
    cfg = support.build_config(overrides)
    network = support.create_network(cfg)
    background = np.random.default_rng(0).integers(3, size=network.normalizer.mean.shape).astype(np.float32)
    with make_vector_env(cfg.env, [0]) as envs:
        assert (
            max(compute_relative_errors(network, envs.observations[0], background, network.get_initial_state(1))) < 0.01
        )


def test_the_threshold_changes_the_pretrained_agents_maps_by_a_few_percent():
    agent = attnrl.load(PRETRAINED_CHECKPOINT)
    background = compute_mean_observation(agent.network, agent.config)
    errors = []
    with agent.games() as envs:
        for step in range(1, 301):
            if step % 30 == 0:
                state = agent.get_recurrent_state()
                errors += compute_relative_errors(agent.network, envs.observations[0], background, state)
            agent.reset(envs.step(agent.act(envs.observations).action).ended)
    assert np.mean(errors) < 0.01
    assert max(errors) < 0.07


@pytest.mark.parametrize("overrides", ["env=catch", f"{SPACES_ENV} +env.options.observation=grid"])
def test_the_background_has_no_saliency(overrides):
    network = support.create_network(support.build_config(overrides))
    spec = network.normalizer.spec
    background = np.ones(spec.shape, spec.dtype)
    maps = PerturbationSaliency(network, background).compute_maps(background, network.get_initial_state(1))
    assert [weights.any() for weights in maps.values()] == [False, False]
