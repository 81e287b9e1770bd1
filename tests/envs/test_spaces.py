"""Compound observations and actions, against Gymnasium's own spaces."""

import warnings

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given
from hypothesis import strategies as st
from space_envs import Spaces
from support import build_config

from attnrl.config.schema import EnvConfig
from attnrl.envs import make_vector_env
from attnrl.envs.actions import ActionConverter
from attnrl.envs.observations import ObservationConverter
from attnrl.errors import UserError
from attnrl.networks.normalizer import Normalizer
from attnrl.training.validation import get_config_warnings

SIZES = st.integers(1, 4)
VECTOR_SPACES = st.one_of(
    st.builds(Discrete, SIZES, start=st.integers(-2, 2)),
    st.builds(MultiDiscrete, st.lists(SIZES, min_size=1, max_size=3)),
    st.builds(MultiBinary, SIZES),
    st.builds(Box, st.just(0), st.just(2), st.tuples(SIZES), st.sampled_from([np.int64, np.uint8, np.float64])),
    st.builds(Box, st.just(-np.inf), st.just(np.inf), st.sampled_from([(), (2,), (2, 3)])),
)
IMAGE_SPACES = st.sampled_from(
    [
        Box(0, 255, (7, 7, 3), np.uint8),
        Box(0, 1, (10, 10, 10), np.bool_),
        Box(-1, 1, (2, 6, 7)),
        Box(0, 255, (84, 84), np.uint8),
        Box(0, 1, (84, 84, 1)),
    ]
)
NESTED_SPACES = st.recursive(
    VECTOR_SPACES,
    lambda entries: (
        st.lists(entries, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from("abc"), entries, min_size=1).map(Dict)
    ),
    max_leaves=5,
)
OBSERVATION_SPACES = NESTED_SPACES | IMAGE_SPACES | st.tuples(NESTED_SPACES, IMAGE_SPACES).map(Tuple)
MINIGRID = Dict(direction=Discrete(4), image=Box(0, 255, (7, 7, 3), np.uint8), mission=Text(9))


def create_converter(space, action_space=None, **keys):
    return ObservationConverter(EnvConfig(**keys), space, action_space or Discrete(2))


def sample_observations(space, seed, count):
    space.seed(seed)
    return [space.sample() for _ in range(count)]


def mix_one_element(first, second, rng):
    """Return the observation `first` with one element of `second`."""
    if isinstance(first, dict):
        key = rng.choice(list(first))
        return first | {key: mix_one_element(first[key], second[key], rng)}
    if isinstance(first, tuple):
        return tuple(mix_one_element(dict(enumerate(first)), dict(enumerate(second)), rng).values())
    mixed = np.array(first)
    index = rng.integers(mixed.size)
    mixed.flat[index] = np.ravel(second)[index]
    return mixed


@given(OBSERVATION_SPACES, st.integers(0, 99))
def test_distinct_observations_stay_distinct_at_the_network_input(space, seed):
    converter = create_converter(space, frame_stack=1)
    observations = sample_observations(space, seed, 8)
    rng = np.random.default_rng(seed)
    observations += [mix_one_element(observations[0], other, rng) for other in observations[1:]]
    frames = converter.convert_list(observations)
    normalizer = Normalizer(converter.spec, center=True)
    normalizer.calibrate_statistics(frames[:8])
    parts = converter.spec.unpack_observations(torch.as_tensor(frames))
    inputs = normalizer(parts.main).flatten(1)
    if parts.vector is not None:
        inputs = torch.cat([inputs, normalizer.vector(parts.vector)], dim=1)
    expected = np.unique([spaces.flatten(space, item) for item in observations], axis=0)
    assert len(np.unique(inputs, axis=0)) == len(expected)


@given(OBSERVATION_SPACES, st.integers(0, 99))
def test_a_batch_is_converted_like_a_list(space, seed):
    observations = sample_observations(space, seed, 3)
    batch = concatenate(space, observations, create_empty_array(space, 3))
    converter = create_converter(space)
    np.testing.assert_array_equal(converter.convert_batch(batch), converter.convert_list(observations))


@given(NESTED_SPACES, st.integers(0, 99))
def test_a_vector_is_what_gymnasium_flattens(space, seed):
    observations = sample_observations(space, seed, 2)
    expected = np.float32([spaces.flatten(space, item) for item in observations])
    np.testing.assert_array_equal(create_converter(space).convert_list(observations), expected)


@pytest.mark.parametrize("convert_array", [np.asarray, torch.as_tensor])
def test_a_stack_of_packed_frames_unpacks_to_its_parts(convert_array):
    space = Dict(image=Box(0, 255, (9, 9), np.uint8), speed=Box(-9, 9, (1,)), action_mask=MultiBinary(2))
    converter = create_converter(space, frame_size=9, frame_stack=2)
    items = [{"image": np.full((9, 9), i, np.uint8), "speed": [i / 4], "action_mask": [i, 1 - i]} for i in (0, 1)]
    observations = convert_array(converter.convert_list(items).reshape(1, -1))
    main, vector, invalid_actions = converter.spec.unpack_observations(observations)
    assert main[0, :, 4, 4].tolist() == [0, 1] and invalid_actions.tolist() == [[False, True]]
    assert sorted(vector[0].tolist()) == [0, 0, 0, 0.25, 1, 1]
    replaced = converter.spec.unpack_observations(converter.spec.replace_main(observations, main + 5))
    assert (replaced.main == main + 5).all() and (replaced.vector == vector).all()


def test_a_grid_keeps_its_size_and_text_is_omitted():
    spec = create_converter(MINIGRID).spec
    assert (spec.input_shape, spec.vector_size, spec.unusable_entries) == ((3, 7, 7), 4, ("mission",))
    assert create_converter(MINIGRID, frame_size=84).spec.input_shape == (12, 84, 84)
    for shape in (500, 16, 3), (3, 16, 500):
        assert not create_converter(Box(0, 255, shape, np.uint8)).spec.is_grid


def test_omitted_entries_are_named_in_a_warning():
    cfg = build_config("env=gym env.id=minigrid:MiniGrid-Empty-5x5-v0")
    assert (cfg.model.name, cfg.attention.name, cfg.env.observation_keys) == ("grid", "dam", ["direction", "image"])
    assert "does not observe mission" in " ".join(get_config_warnings(cfg))


def test_observation_keys_select_entries():
    assert create_converter(MINIGRID, observation_keys="image").spec.shape == (3, 7, 7)
    assert create_converter(Tuple([MINIGRID, Discrete(9)]), observation_keys=["0.direction", 1]).spec.shape == (13,)
    with pytest.raises(UserError, match="must be among direction, image, mission"):
        create_converter(MINIGRID, observation_keys=["imag"])


def test_a_mask_without_a_valid_action_is_rejected_unless_the_episode_is_done():
    converter = create_converter(Dict(action_mask=MultiBinary(2)))
    with pytest.raises(UserError, match="allows no action"):
        converter.convert_list([{"action_mask": [0, 0]}])
    frames = converter.convert_list([{"action_mask": [0, 0]}], is_final=True)
    assert not converter.spec.unpack_frames(frames).invalid_actions.any()
    with pytest.raises(UserError, match="has 3 values, and the action space has 2 choices"):
        converter.convert_list([{"action_mask": [1, 1, 1]}])


def test_continuous_actions_are_scaled_to_the_bounds_and_clipped():
    convert_actions = ActionConverter(Box(np.float32([0, -np.inf, 1]), np.float32([4, np.inf, np.inf])))
    actions = convert_actions(np.float32([[-1, -7, -7], [0.5, 3, 3], [9, 0, 0]]))
    assert actions.tolist() == [[0, -7, 1], [3, 3, 3], [4, 0, 1]]


@pytest.mark.parametrize("action_space", [Discrete(3), MultiDiscrete([2, 2, 2]), Box(-1, 1, (3,))])
def test_action_names_of_another_length_are_rejected(action_space):
    with pytest.raises(UserError, match="action_names has 2 entries, and the action space needs 3"):
        ObservationConverter(EnvConfig(id="any"), Discrete(2), action_space, ["LEFT", "RIGHT"])


@pytest.mark.parametrize(("attribute", "action_masks"), [(np.ones((4, 3)), None), (lambda _env, player: [1], False)])
def test_an_unrelated_action_masks_attribute_is_not_called(monkeypatch, attribute, action_masks):
    monkeypatch.setattr(Spaces, "action_masks", attribute, raising=False)
    with make_vector_env(EnvConfig(id="space_envs:Spaces-v0", action_masks=action_masks), [0]) as envs:
        assert not envs.spec.has_action_mask


def test_gymnasiums_warning_about_an_id_is_shown_once_for_all_envs():
    with warnings.catch_warnings(record=True, action="default") as records:
        make_vector_env(EnvConfig(id="Taxi"), [0, 2, 4]).close()
    assert sum("latest versioned" in str(record.message) for record in records) == 1
