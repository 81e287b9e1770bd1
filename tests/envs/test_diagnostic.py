"""The diagnostic task, against a reference that decodes each observation position by position."""

import itertools
import re
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from attnrl.envs.diagnostic import ACTION_NAMES
from attnrl.errors import UserError

ENV_ID = "attnrl/CuedSearch-v0"
OPTIONS = [
    {},
    {"distractor_count": 0},
    {"distractor_count": 2, "color_count": 5, "grid_size": 2, "trial_count": 1},
    {"distractor_count": 7, "color_count": 8, "grid_size": 6, "trial_count": 3},
]


def decode_observation(observation):
    """Return the cue's color, and each arrow's (position, direction) by color."""
    color_count = (observation.shape[-1] - 4) // 2
    (cue,) = np.flatnonzero(observation[0, 0])
    assert cue < color_count
    arrows = {}
    for position in list(np.ndindex(observation.shape[:2]))[1:]:
        if observation[position].any():
            color, direction = np.flatnonzero(observation[position]) - [color_count, 2 * color_count]
            assert color in range(color_count) and direction in range(4) and color not in arrows
            arrows[color] = position, direction
    return cue, arrows


def select_oracle_action(observation):
    cue, arrows = decode_observation(observation)
    return arrows[cue][1] if arrows else 0


def select_most_frequent_direction(observation):
    directions = [direction for _, direction in decode_observation(observation)[1].values()]
    return max(range(4), key=directions.count)


def compute_mean_return(select_action, **options):
    envs = gymnasium.make_vec(ENV_ID, 300, **options)
    observations, _ = envs.reset(seed=0)
    returns = np.zeros(envs.num_envs)
    terminated = np.zeros(envs.num_envs, bool)
    while not terminated.any():
        observations, rewards, terminated, _, _ = envs.step(np.array(list(map(select_action, observations))))
        returns += rewards
    return returns.mean()


@pytest.mark.parametrize("options", OPTIONS)
def test_rewards_regions_and_episode_ends_match_the_reference(options):
    envs = gymnasium.make_vec(ENV_ID, 8, **options)
    episode_length = 1 + options.get("trial_count", 10)
    rng = np.random.default_rng(0)
    observations, info = envs.reset(seed=1)
    for _, step_index in itertools.product(range(3), range(episode_length)):
        assert envs.observation_space.contains(observations)
        cues, arrows_by_env = zip(*map(decode_observation, observations), strict=True)
        if step_index == 0:
            first_cues = cues
        assert cues == first_cues
        actions = rng.integers(4, size=envs.num_envs)
        expected_rewards = []
        for cue, arrows, region, action in zip(cues, arrows_by_env, info["target_region"], actions, strict=True):
            assert len(arrows) == (1 + options.get("distractor_count", 3) if step_index else 0)
            assert list(map(tuple, np.argwhere(region))) == ([arrows[cue][0]] if arrows else [])
            expected_rewards.append(bool(arrows) and action == arrows[cue][1])
        observations, rewards, terminated, truncated, info = envs.step(actions)
        assert rewards.tolist() == expected_rewards
        assert (terminated == (step_index == episode_length - 1)).all() and not truncated.any()


@pytest.mark.parametrize("options", OPTIONS)
def test_the_single_env_equals_a_vector_env_of_one(options):
    native_envs = gymnasium.make_vec(ENV_ID, 1, **options)
    looped_envs = gymnasium.make_vec(ENV_ID, 1, "sync", {"autoreset_mode": "SameStep"}, **options)
    assert np.array_equal(native_envs.reset(seed=2)[0], looped_envs.reset(seed=2)[0])
    for actions in np.random.default_rng(0).integers(4, size=(30, 1)):
        *actual, actual_info = native_envs.step(actions)
        *expected, expected_info = looped_envs.step(actions)
        np.testing.assert_equal(actual, expected)
        np.testing.assert_equal(actual_info["target_region"], expected_info["target_region"])


def test_the_single_env_passes_the_gymnasium_checker():
    check_env(gymnasium.make(ENV_ID, render_mode="rgb_array").unwrapped)


def test_the_oracle_gets_every_reward():
    assert compute_mean_return(select_oracle_action) == 10


def test_the_cue_is_needed_only_with_distractors():
    direction_tuples = list(itertools.product(range(4), repeat=4))
    expected = 10 * np.mean([max(Counter(directions).values()) / 4 for directions in direction_tuples])
    assert expected == 5.3125
    assert compute_mean_return(select_most_frequent_direction) == pytest.approx(expected, abs=0.3)
    assert compute_mean_return(select_most_frequent_direction, distractor_count=0) == 10


def test_the_color_position_and_direction_of_the_target_are_uniform():
    envs = gymnasium.make_vec(ENV_ID, 6_000)
    envs.reset(seed=3)
    observations, *_, info = envs.step(np.zeros(envs.num_envs, int))
    np.testing.assert_allclose(observations[info["target_region"]].mean(0)[4:], 1 / 4, atol=0.02)
    np.testing.assert_allclose(info["target_region"].mean(0).ravel()[1:], 1 / 15, atol=0.015)


def test_the_rendering_shows_the_position_color_and_direction_of_each_arrow():
    env = gymnasium.make(ENV_ID, render_mode="rgb_array")
    env.reset(seed=4)
    offsets = {"UP": (-1, 0), "LEFT": (0, -1), "DOWN": (1, 0), "RIGHT": (0, 1)}
    for _ in range(5):
        cue, arrows = decode_observation(env.step(0)[0])
        tiles = env.render().reshape(4, 24, 4, 24, 3).transpose(0, 2, 1, 3, 4)
        assert tiles.any((2, 3, 4)).sum() == 1 + len(arrows)
        for color, (position, direction) in arrows.items():
            assert np.array_equal(tiles[position][12, 12], tiles[0, 0, 12, 12]) == (color == cue)
            centroid = np.argwhere(tiles[position].any(-1)).mean(0)  # nearer to the base than to the tip
            assert tuple(np.sign(11.5 - centroid)) == offsets[ACTION_NAMES[direction]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distractor_count": -1}, "env.options.distractor_count=-1 must be an integer of at least 0"),
        ({"trial_count": "many"}, "env.options.trial_count=many must be an integer of at least 1"),
        ({"distractor_count": 4}, "Set env.options.color_count to at least 5"),
        ({"grid_size": 2}, "env.options.grid_size=2 is too small"),
    ],
)
@pytest.mark.parametrize("create_env", [gymnasium.make, gymnasium.make_vec])
def test_an_invalid_option_is_rejected(create_env, options, message):
    with pytest.raises(UserError, match=re.escape(message)):
        create_env(ENV_ID, **options)
