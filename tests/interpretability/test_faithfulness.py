import json

import numpy as np
import pytest
from known_attention import KNOWN_OVERRIDES, set_known_policy
from saved_agents import (
    BRIGHT_SQUARE_OVERRIDES,
    CUSTOM_CORE_OVERRIDES,
    PQN_OVERRIDES,
    save_run,
    set_bright_square_policy,
)
from scipy import stats

import attnrl
from attnrl.cli import eval as eval_command
from attnrl.errors import UserError
from attnrl.experience.action_selection import ActionSelector
from attnrl.inference.agent import compute_mean_observation
from attnrl.interpretability.faithfulness import OCCLUDED_FRACTION, Occlusion
from attnrl.interpretability.intervals import estimate_mean

CONDITIONS = ["intact", "uniform", "most", "least", "random"]


def run_faithfulness(run_path, episode_count, map_name=None):
    eval_command.main([run_path], [f"eval.episodes={episode_count}"], faithfulness=True, map_name=map_name)
    return json.loads((run_path / "evaluations/faithfulness-1.json").read_text())


def test_occluding_the_attended_pixels_of_a_faithful_map_lowers_the_score(tmp_path, capsys):
    run_path = save_run(tmp_path, BRIGHT_SQUARE_OVERRIDES, modify_network=set_bright_square_policy)
    result = run_faithfulness(run_path, 200)
    conditions = result["conditions"]
    assert list(conditions) == CONDITIONS
    assert (result["env_steps"], result["map"], result["share"]) == (100, "regions", OCCLUDED_FRACTION)
    assert result["protocol"]["episodes"] == 200 == len(conditions["most"]["scores"])
    assert conditions["intact"]["mean"] == conditions["least"]["mean"] == 1
    assert conditions["most"]["mean"] == pytest.approx(0.5, abs=0.12)  # the score of a random policy
    assert conditions["most"]["high"] < conditions["random"]["low"] < conditions["random"]["high"] < 1
    assert f"{conditions['most']['low']:.2f} to {conditions['most']['high']:.2f}" in capsys.readouterr().out


def test_fam_has_two_conditions_with_the_same_seeds(tmp_path):
    """The channel weights are already uniform, so only different seeds could change the scores."""
    run_path = save_run(
        tmp_path, "env=catch attention=fam", modify_network=lambda network: network.attention.score.out.weight.zero_()
    )
    conditions = run_faithfulness(run_path, 40)["conditions"]
    assert list(conditions) == ["intact", "uniform"]
    assert conditions["intact"] == conditions["uniform"]
    assert len(set(conditions["intact"]["scores"])) == 2


def test_uniform_attention_changes_the_score(tmp_path):
    def set_inverted_attention(network):
        set_bright_square_policy(network)
        network.attention.score.out.weight.mul_(-1000)

    run_path = save_run(tmp_path, BRIGHT_SQUARE_OVERRIDES, modify_network=set_inverted_attention)
    conditions = run_faithfulness(run_path, 40)["conditions"]
    assert conditions["intact"]["high"] < conditions["uniform"]["low"]


@pytest.mark.parametrize("overrides", [PQN_OVERRIDES, CUSTOM_CORE_OVERRIDES])
def test_pqn_and_a_custom_core_run_every_condition(tmp_path, overrides):
    conditions = run_faithfulness(save_run(tmp_path, overrides), 2)["conditions"]
    assert {name: len(summary["scores"]) for name, summary in conditions.items()} == dict.fromkeys(CONDITIONS, 2)


def test_occlusions_have_equal_areas_and_preserve_the_recurrent_state(tmp_path):
    network = attnrl.load(save_run(tmp_path, "env=catch env.frame_stack=2")).network
    rng = np.random.default_rng(0)
    selector = ActionSelector(network, 3, rng)
    background = np.full((2, 60, 60), 7, np.uint8)
    observations = rng.integers(8, 256, (3, 2, 60, 60), np.uint8)
    masks = {}
    for condition in ("most", "least", "random"):
        occluded = Occlusion(network, ["regions"], condition, background, rng)(selector, observations)
        masks[condition] = occluded != observations
        assert (masks[condition].sum((2, 3)) == OCCLUDED_FRACTION * 60 * 60).all()
        assert (occluded[masks[condition]] == 7).all()
    assert not (masks["most"] & masks["least"]).any()
    assert selector.episode_start.all()
    assert not selector.state.any()


@pytest.mark.parametrize(
    ("map_name", "is_faithful"), [(None, True), ("regions", True), ("regions[0]", True), ("regions[2]", False)]
)
def test_heads_are_tested_together_or_by_name(tmp_path, map_name, is_faithful):
    """The policy uses only head 0."""
    result = run_faithfulness(save_run(tmp_path, KNOWN_OVERRIDES, modify_network=set_known_policy), 60, map_name)
    means = {condition: summary["mean"] for condition, summary in result["conditions"].items()}
    assert result["map"] == (map_name or "regions")
    assert means["intact"] == 1
    assert means["most"] == means["uniform"] == 1 or is_faithful
    assert max(means["most"], means["uniform"]) < 0.7 or not is_faithful


def test_a_map_over_time_is_tested_without_occlusion_and_an_unknown_name_is_rejected(tmp_path):
    run_path = save_run(tmp_path, "env=catch attention=vam attention.heads=2 model.memory=transformer")
    with pytest.raises(UserError, match=r"one of regions, time, regions\[0\], regions\[1\]"):
        run_faithfulness(run_path, 2, "regions[2]")
    assert list(run_faithfulness(run_path, 2, "time")["conditions"]) == ["intact", "uniform"]


def test_an_occlusion_preserves_the_vector_and_the_mask(tmp_path):
    options = "+env.options.observation=image_and_vector +env.options.mask=info"
    agent = attnrl.load(save_run(tmp_path, "env=gym env.id=space_envs:Spaces-v0 attention=vam", options))
    rng = np.random.default_rng(0)
    occlusion = Occlusion(agent.network, ["regions"], "most", np.zeros(agent.spec.input_shape, np.uint8), rng)
    with agent.games(2) as envs:
        occluded = occlusion(ActionSelector(agent.network, 2, rng), envs.observations)
        actual, expected = map(agent.spec.unpack_observations, (occluded, envs.observations))
    assert np.array_equal(actual.vector, expected.vector)
    assert np.array_equal(actual.invalid_actions, expected.invalid_actions)
    assert (actual.main != expected.main)[:, -1].mean() == pytest.approx(OCCLUDED_FRACTION, abs=0.01)


def test_the_mean_observation_is_measured_if_inputs_are_not_centered(tmp_path):
    agent = attnrl.load(save_run(tmp_path, BRIGHT_SQUARE_OVERRIDES, "model.centre_inputs=false"))
    mean = compute_mean_observation(agent.network, agent.config)[0].astype(int)
    assert mean[0, 0] == 0
    assert mean[34, 26] == pytest.approx(128, abs=12)


def test_the_confidence_interval_matches_scipy():
    scores = [1.0, 4.0, -2.0, 7.0, 3.0]
    summary = estimate_mean(scores)
    assert (summary["low"], summary["high"]) == pytest.approx(stats.ttest_1samp(scores, 0).confidence_interval())


@pytest.mark.parametrize(
    ("overrides", "episode_count", "message"),
    [
        ("env=catch attention=uniform", 2, "no attention map"),
        ("env=gym", 2, "no attention map"),
        ("env=catch attention=vam attention.equalize=true", 2, "attention.equalize=true has no attention map"),
        (BRIGHT_SQUARE_OVERRIDES, 1, "at least 2 episodes"),
    ],
)
def test_a_missing_map_or_a_single_episode_is_rejected(tmp_path, overrides, episode_count, message):
    with pytest.raises(UserError, match=message):
        run_faithfulness(save_run(tmp_path, overrides), episode_count)
    assert not (tmp_path / "evaluations").exists()
