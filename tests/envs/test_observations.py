"""An image reaches the network as an image, with its signal."""

import numpy as np
import pytest
import support
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

import attnrl
from attnrl.config.schema import EnvConfig
from attnrl.envs import EnvSpec
from attnrl.envs.observations import ObservationConverter
from attnrl.errors import UserError
from attnrl.networks.layers import set_precision
from attnrl.networks.normalizer import Normalizer

RGB = Box(0, 255, (8, 8, 3), np.uint8)


def create_converter(space, layout, size):
    return ObservationConverter(EnvConfig(image_layout=layout, frame_size=size), space, Discrete(2))


def convert_observation(space, layout, size, observation):
    return create_converter(space, layout, size).convert_list([observation])[0]


@given(
    bounds=st.sampled_from([(0, 1), (0, 255), (-np.inf, np.inf)]),
    offset=st.sampled_from([0, 0.1, 40, -1000]),
    signal=st.sampled_from([0.01, 0.35, 160]),
)
def test_a_float_image_keeps_its_signal_whatever_its_bounds(bounds, offset, signal):
    converter = create_converter(Box(*bounds, (8, 8, 2), np.float32), "auto", 8)
    images = np.full((2, 8, 8, 2), offset, np.float32)
    images[1, :4, :, 0] += signal
    images[:, :, :, 1] = [[[0]], [[1e4]]]  # a channel of another scale
    frames = converter.convert_batch(images)
    normalizer = Normalizer(EnvSpec(frames.shape[1:], 1, ("A",), has_float_pixels=True), center=True)
    normalizer.calibrate_statistics(frames)
    set_precision(normalizer, torch.bfloat16)
    inputs = normalizer(torch.as_tensor(frames))
    assert inputs.dtype == torch.bfloat16
    assert ((inputs[1] - inputs[0])[0, :4] > 1).all() and inputs.abs().max() < 3


@pytest.mark.parametrize(
    ("space", "layout", "get_expected"),
    [
        (RGB, None, lambda image: image.transpose(2, 0, 1)),
        (Dict(image=RGB), "HWC", lambda entries: entries["image"].transpose(2, 0, 1)),
        (Tuple([Dict(image=RGB)]), "HWC", lambda entries: entries[0]["image"].transpose(2, 0, 1)),
        (Box(0, 255, (4, 8, 8, 3), np.uint8), "NHWC", lambda stack: np.concatenate(stack.transpose(0, 3, 1, 2))),
        (Box(0, 255, (4, 3, 8, 8), np.uint8), "NCHW", np.concatenate),
        (Box(0, 1000, (12, 8, 8), np.int32), "CHW", lambda image: image),
        (MultiBinary((8, 8, 2)), "HWC", lambda image: image.transpose(2, 0, 1)),
        (Box(-1, 1, (4, 17)), None, np.ravel),
        (Dict(a=Discrete(2), b=Box(0, 1, (2,))), None, lambda entries: [*np.eye(2)[entries["a"]], *entries["b"]]),
    ],
)
def test_the_layout_is_inferred(space, layout, get_expected):
    space.seed(0)
    observation = space.sample()
    assert create_converter(space, "auto", 8).spec.image_layout == layout
    np.testing.assert_array_equal(convert_observation(space, "auto", 8, observation), get_expected(observation))


@pytest.mark.parametrize(
    ("space", "layout", "message"),
    [
        (Box(0, 1, (3, 3, 3)), "auto", "ambiguous. Set env.image_layout=CHW or env.image_layout=HWC"),
        (Box(0, 1, (6, 7, 8)), "auto", "ambiguous"),
        (Box(0, 1, (3, 3, 9)), "auto", "ambiguous"),
        (Dict(left=RGB, right=RGB), "auto", r"several images \(left, right\).*env.observation_keys"),
        (RGB, "HW", "does not match"),
    ],
)
def test_an_ambiguous_or_mismatched_layout_is_rejected(space, layout, message):
    with pytest.raises(UserError, match=message):
        create_converter(space, layout, 8)


@pytest.mark.parametrize("value", [0.5, 300, -1])
def test_values_outside_a_declared_uint8_are_rejected(value):
    with pytest.raises(UserError, match="Declare the space as float32"):
        convert_observation(RGB, "auto", 8, np.full(RGB.shape, value))


def test_an_explicit_layout_applies_to_a_space_that_is_not_a_box():
    image = np.arange(64).reshape(8, 8)
    np.testing.assert_array_equal(convert_observation(MultiDiscrete(np.full((8, 8), 64)), "HW", 8, image), [image])


@pytest.mark.parametrize(("background", "foreground"), [(0, 1), (1, 0), (100, 102), (0, 255)])
def test_one_pixel_of_a_byte_image_is_preserved_by_downscaling(background, foreground):
    image = np.full((200, 200), background, np.uint8)
    image[100, 50] = foreground
    frame = convert_observation(Box(0, 255, image.shape, np.uint8), "auto", 40, image)
    assert frame.dtype == np.uint8
    assert np.argwhere(frame != background).tolist() == [[0, 20, 10]]


@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
def test_a_vector_is_not_cast_to_the_integer_dtype_of_its_space(dtype):
    space = Dict(position=Box(0, 1, (2,), dtype))
    assert convert_observation(space, "auto", 8, {"position": np.array([0.25, 300])}).tolist() == [0.25, 300]


def test_a_small_element_of_a_vector_is_standardized_and_a_constant_one_is_not():
    frames = np.array([[0, 5, 0.1], [2e-9, 7, 0.1]], np.float32)
    normalizer = Normalizer(EnvSpec((3,), 1, ("A",)), center=True)
    normalizer.calibrate_statistics(frames)
    assert normalizer(torch.as_tensor(frames))[1].sinh().tolist() == pytest.approx([1, 1, 0])
    assert normalizer.scale[2] == 1


@pytest.mark.integration
def test_a_stored_run_without_a_layout_keeps_its_quantized_images(tmp_path):
    overrides = "env=gym env.id=toy_envs:ConstantImage-v0 +env.options={shape:[6,6,6],dtype:float32,high:2} algo=a2c"
    overrides += " attention=ff env.frame_size=36 env.frame_stack=1 model.centre_inputs=false algo.rollout_steps=2"
    config = (run := support.train_run(tmp_path, overrides, "env.image_layout=null total_steps=16")).read_config()
    del config["env"]["image_layout"]
    run.write_config(config)
    assert support.train_run(tmp_path, overrides, "total_steps=32").read_result()["env_steps"] == 32
    with attnrl.load(tmp_path).games() as envs:
        assert envs.observations.dtype == np.uint8 and (envs.observations == 255).all()


@pytest.mark.parametrize(("declared", "actual"), [((2,), (1,)), ((2,), (3,)), ((32, 32, 3), (32, 32, 1))])
def test_an_observation_that_does_not_fit_its_space_is_rejected(declared, actual):
    with pytest.raises(UserError, match="an observation has shape"):
        convert_observation(Box(0, 1, declared), "auto", 32, np.zeros(actual))
