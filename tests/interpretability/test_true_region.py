import json
from dataclasses import replace

import numpy as np
import pytest
import support
import torch
from ale_py import ALEInterface, roms
from known_attention import KNOWN_OVERRIDES, set_known_policy
from saved_agents import save_run

import attnrl
from attnrl.errors import UserError
from attnrl.interpretability import true_region
from attnrl.interpretability.atari_regions import get_region_detector
from attnrl.interpretability.attention_video import PRETRAINED_CHECKPOINT
from attnrl.interpretability.coordinates import MapCoordinates
from attnrl.interpretability.maps import normalize_mass
from attnrl.interpretability.region_sampling import EpisodeSampler
from attnrl.interpretability.true_region import (
    format_true_region_table,
    get_cheap_true_region_options,
    get_true_region_summary,
    measure_true_region,
)


def load_known_agent(directory, *overrides):
    return attnrl.load(save_run(directory, KNOWN_OVERRIDES, *overrides, modify_network=set_known_policy))


def test_a_known_attention_gets_its_known_scores(tmp_path):
    agent = load_known_agent(tmp_path, "eval.episodes=13 +env.options.length=3")
    rng_state = torch.get_rng_state()
    result = json.loads(json.dumps(measure_true_region(agent.network, agent.config), allow_nan=False))
    assert torch.equal(torch.get_rng_state(), rng_state)
    summaries = {caption: summary["trained"] for caption, summary in result["regions"]["target"].items()}
    expected_ratios = {"all": 25 / 3, "regions[0]": 24, "regions[1]": 1, "regions[2]": 0}
    for name, ratio in expected_ratios.items():
        expected = {"mass": ratio / 24, "uniform": 1 / 24, "ratio": ratio, "low": ratio, "high": ratio, "episodes": 13}
        assert summaries[f"attention: {name}"] == pytest.approx(expected, abs=1e-5)
    assert summaries["saliency: policy"]["ratio"] == pytest.approx(24)
    assert "100.00%   4.17%     24.00 (24.00 to 24.00)" in format_true_region_table(result)
    assert get_true_region_summary(result)["target: attention"] == pytest.approx(25 / 3)


def test_the_untrained_network_does_not_depend_on_the_trained_weights(tmp_path):
    agent = load_known_agent(tmp_path)
    scores = []
    for weight in (1, -1):
        agent.network.encoder.layers[0].weight.fill_(weight)
        scores.append(measure_true_region(agent.network, agent.config)["regions"]["target"]["attention: regions[0]"])
    assert [score["trained"]["ratio"] for score in scores] == pytest.approx([24, 1])
    assert scores[0]["untrained"] == scores[1]["untrained"]


def test_the_interval_of_a_ratio_matches_a_bootstrap():
    rng = np.random.default_rng(0)
    uniform_fractions = rng.uniform(0.01, 0.05, 400)
    episode_means = np.stack([3 * uniform_fractions * rng.uniform(0, 2, 400), uniform_fractions], 1)
    resampled = rng.choice(episode_means, (2000, 400)).mean(1)
    expected = np.quantile(resampled[:, 0] / resampled[:, 1], [0.025, 0.975])
    summary = true_region._summarize_masses(episode_means)
    assert [summary["low"], summary["high"]] == pytest.approx(expected, abs=0.02)


def test_coverage_follows_the_receptive_fields_and_the_crop():
    network = support.create_network(support.build_config("env.id=Pong attention=vam"))
    coordinates = MapCoordinates.from_network(network, (7, 7))
    region = np.zeros((210, 160), bool)
    assert coordinates.compute_coverage(~region) == pytest.approx(np.ones((7, 7)), abs=1e-5)
    # Position (1, 5) has its center at (26, 58) of 84 pixels, and the observation shows the rows from 34 to 194.
    region[82:85, 109:112] = True
    coverage = coordinates.compute_coverage(region, (34 / 210, 194 / 210))
    assert coverage[1, 5] > 0.95 * coverage.sum()
    assert coverage.sum() == pytest.approx(9 * (84 / 160) ** 2 / 8**2, rel=0.02)  # a footprint's area is 8 × 8
    assert not coordinates.compute_coverage(region, (0.5, 1)).any()


def test_mass_is_defined_for_zeros_and_for_negative_weights():
    maps = np.array([[[0.0, 0, 0]], [[-1, 0, 2]], [[1, 1, 2]]])
    assert normalize_mass(maps)[:, 0] == pytest.approx(np.array([[4, 4, 4], [0, 3, 9], [3, 3, 6]]) / 12)


def test_frames_are_sampled_uniformly_from_an_episode(tmp_path):
    agent = load_known_agent(tmp_path, "+env.options.length=8 eval.episodes=200 eval.max_steps=6")
    network = agent.network
    network.core.state_size = 1
    network.core.register_forward_hook(lambda core, inputs, outputs: (outputs[0], inputs[1] + 1))  # counts the steps
    episodes = list(EpisodeSampler([network], agent.config, 2).sample_episodes())
    assert list(map(len, episodes)) == [2] * 200
    steps = [int(frame.states[0]) for frames in episodes for frame in frames]
    assert np.bincount(steps) == pytest.approx([400 / 6] * 6, abs=22)


@pytest.mark.parametrize(
    ("rom", "ram_addresses"),
    [("pong", {"ball": (54, 49), "paddle": (51, None)}), ("breakout", {"ball": (101, 99), "paddle": (None, 72)})],
)
def test_detected_objects_move_with_their_coordinates_in_ram(rom, ram_addresses):
    """`ram_addresses` are those of each object's y and x."""
    detect_regions = get_region_detector(support.build_config(f"env.id={rom}").env)
    emulator = ALEInterface()
    emulator.setInt("random_seed", 0)
    emulator.loadROM(roms.get_rom_path(rom))
    rng = np.random.default_rng(0)
    samples = {name: [] for name in ram_addresses}
    for action in rng.choice(emulator.getMinimalActionSet(), 150).repeat(8):
        emulator.act(action)
        if emulator.game_over():
            emulator.reset_game()
        for name, region in detect_regions(emulator.getScreenRGB()).items():
            if region.any():
                samples[name].append((np.argwhere(region).mean(0), emulator.getRAM().copy()))
    for name, addresses in ram_addresses.items():
        centers, ram = map(np.array, zip(*samples[name], strict=True))
        assert len(centers) > 400
        for axis, address in enumerate(addresses):
            if address:
                offsets = centers[:, axis] - ram[:, address]
                assert centers[:, axis].std() > 20
                assert np.quantile(np.abs(offsets - np.median(offsets)), 0.9) <= 8


@pytest.mark.parametrize("wrappers", [[], [{"_target_": "attnrl.envs.Distractors"}]])
def test_the_pretrained_agent_attends_to_the_ball(monkeypatch, wrappers):
    monkeypatch.setattr(true_region, "_FRAME_COUNT", 60)
    agent = attnrl.load(PRETRAINED_CHECKPOINT)
    env = replace(agent.config.env, wrappers=wrappers)
    cfg = replace(agent.config, env=env, eval=replace(agent.config.eval, episodes=2, max_steps=60))
    regions = measure_true_region(agent.network, cfg, with_saliency=False)["regions"]
    ball = regions["ball"]["attention: regions"]
    assert list(regions) == ["ball", "paddle"]
    assert ball["trained"]["uniform"] < 0.002  # a distractor is not part of the ball
    assert ball["trained"]["ratio"] > 2 * ball["untrained"]["ratio"] or wrappers


def test_only_a_region_from_info_is_cheap(tmp_path):
    agents = [load_known_agent(tmp_path / "grid"), attnrl.load(save_run(tmp_path / "catch", "env=catch"))]
    agents.append(attnrl.load(PRETRAINED_CHECKPOINT))
    options = [get_cheap_true_region_options(agent.network, agent.config) for agent in agents]
    assert options == [{"with_saliency": True}, None, None]


def test_an_empty_region_has_no_score(tmp_path):
    agent = load_known_agent(tmp_path, "+env.options.is_region_empty=true")
    assert "fewer than 2 episodes" in format_true_region_table(measure_true_region(agent.network, agent.config))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=gym", "needs images"),
        ("env.id=Seaquest", "has no true region"),
        (f"{KNOWN_OVERRIDES} eval.episodes=1", "at least 2 episodes"),
    ],
)
def test_a_missing_region_or_a_single_episode_is_rejected(overrides, message):
    cfg = support.build_config(overrides)
    with pytest.raises(UserError, match=message):
        measure_true_region(support.create_network(cfg), cfg)
