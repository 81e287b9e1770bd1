import numpy as np
import pytest
import support
import torch
from known_attention import KNOWN_OVERRIDES, set_known_policy
from PIL import Image
from saved_agents import (
    BRIGHT_SQUARE_OVERRIDES,
    CUSTOM_CORE_OVERRIDES,
    PQN_OVERRIDES,
    save_run,
    set_bright_square_policy,
    set_brightness_attention,
)

import attnrl
from attnrl.interpretability.coordinates import MapCoordinates
from attnrl.interpretability.overlay import ColorScale, Overlay
from attnrl.interpretability.panels import PanelRenderer
from attnrl.interpretability.recording import record_agent


def render_heatmap(overlay, step=0):
    """Return the luminance [H, W] of `overlay` on a black screen."""
    return np.asarray(overlay.render_step(Image.new("RGB", overlay.size), step).convert("L"), float)


def find_peak(image):
    """Return the centroid (y, x) of the brightest pixels."""
    return np.argwhere(image >= 0.97 * image.max()).mean(0) + 0.5


@pytest.mark.parametrize(
    ("env_id", "screen_height", "crop_top", "crop_bottom"),
    [("Pong", 210, 0, 0), ("Pong", 210, 34, 16), ("Pacman", 250, 40, 40)],
)
@pytest.mark.parametrize(("model", "position"), [("nature", (26, 58)), ("nature", (50, 34)), ("dam_cnn", (16.5, 48.5))])
def test_the_heatmap_is_aligned_with_a_bright_object(model, position, env_id, screen_height, crop_top, crop_bottom):
    """The object is drawn on the screen, which is then cropped and resized as on Atari."""
    cfg = support.build_config(
        f"env.id={env_id} model={model} attention=vam env.crop_top={crop_top} env.crop_bottom={crop_bottom}"
    )
    network = support.create_network(cfg).requires_grad_(False)
    set_brightness_attention(network)
    end_row = screen_height - crop_bottom
    y, x = round(crop_top + position[0] / 84 * (end_row - crop_top)), round(position[1] / 84 * 160)
    screen = np.zeros((screen_height, 160), np.uint8)
    screen[y - 8 : y + 8, x - 8 : x + 8] = 255
    frame = np.array(Image.fromarray(screen[crop_top:end_row]).resize((84, 84), Image.Resampling.BOX))

    output = network(torch.tensor(frame).expand(1, 1, 4, 84, 84), network.get_initial_state(1), torch.tensor([[True]]))
    weights = output.maps["regions"].numpy()
    coordinates = MapCoordinates.from_network(network, weights.shape[1:])
    heatmap = render_heatmap(Overlay(weights, coordinates, (160, screen_height)))

    assert find_peak(heatmap) == pytest.approx((y, x), abs=2.5)
    assert not heatmap[: max(crop_top - 1, 0)].any()
    assert not heatmap[end_row + 1 :].any()


@pytest.mark.parametrize(
    ("overrides", "screen_height"),
    [("env.id=Breakout", 210), ("env.id=Pacman", 250), ("env.id=Pacman env.screen_height=210", 250)],
)
def test_the_observation_matches_the_visible_rows_of_the_screen(tmp_path, overrides, screen_height):
    agent = attnrl.load(save_run(tmp_path, overrides, "env.crop_top=34 env.crop_bottom=16"))
    with agent.games(render=True) as env:
        screen = Image.fromarray(env.render()[0]).convert("L")
        frame = env.observations[0, -1]
    assert screen.size == (160, screen_height)
    top, bottom = screen_height * np.array(agent.spec.visible_rows)
    expected_frame = screen.resize((84, 84), Image.Resampling.BOX, box=(0, top, 160, bottom))
    assert np.corrcoef(np.ravel(expected_frame), frame.ravel())[0, 1] > 0.98


def test_attention_and_saliency_track_the_square_at_each_step(tmp_path):
    agent = attnrl.load(save_run(tmp_path, BRIGHT_SQUARE_OVERRIDES, modify_network=set_bright_square_policy))
    recording = record_agent(agent, 5, with_saliency=True)
    overlays = PanelRenderer(recording).overlays
    positions = [find_peak(recording.get_screen(step)[..., 0]) for step in range(5)]
    assert len({tuple(position) for position in positions}) == 2
    for caption in ("attention: regions", "saliency: policy"):
        for step, position in enumerate(positions):
            assert find_peak(render_heatmap(overlays[caption], step)) / 5 == pytest.approx(position, abs=4)


@pytest.mark.parametrize("mean", [1 / 49, 0.5, -1.0])
def test_a_nearly_uniform_map_has_low_contrast(mean):
    maps = mean * (1 + 0.02 * np.random.default_rng(0).uniform(-1, 1, (10, 7, 7)))
    maps *= mean / maps.mean((1, 2), keepdims=True)
    normalized = ColorScale.from_maps(maps).normalize_weights(maps)
    assert np.ptp(normalized) < 0.05
    assert normalized.max() < 0.6


def test_the_scale_labels_show_the_upper_limit_and_clipping():
    maps = np.full((30, 10, 10), 0.8 / 99)
    maps[:, 0, 0] = 0.2
    assert ColorScale.from_maps(maps).labels == ("0", "20 times uniform")
    maps[0] = np.eye(1, 100).reshape(10, 10)
    assert ColorScale.from_maps(maps).labels == ("0", "20+ times uniform")


def test_each_head_colors_the_border_of_its_cell_and_preserves_the_content(tmp_path):
    recording = record_agent(
        attnrl.load(save_run(tmp_path, KNOWN_OVERRIDES, modify_network=set_known_policy)), 4, False
    )
    overlays = PanelRenderer(recording).overlays
    assert list(overlays) == [f"attention: regions[{head}]" for head in range(3)]
    overlay = overlays["attention: regions[0]"]
    assert overlay.size == (630, 420)
    for step in range(4):
        is_target = recording.get_screen(step)[21::42, 21::42].any(2)
        expected_position = (np.argwhere(is_target)[0] + 0.5) * 105
        assert find_peak(render_heatmap(overlay, step)) == pytest.approx(expected_position, abs=1)
    screen = Image.new("RGB", overlay.size, (10, 200, 30))
    assert (np.asarray(overlay.render_step(screen, 0))[52::105, 52::105] == (10, 200, 30)).all()


@pytest.mark.parametrize(
    ("overrides", "with_saliency", "spatial_captions", "nonspatial_names"),
    [
        ("env=catch attention=dam", False, ["attention: regions"], ["channels"]),
        ("env=catch attention=mask", False, ["attention: policy", "attention: value"], []),
        ("env=catch attention=fam", False, [], ["channels"]),
        ("env=catch attention=vam attention.heads=4", False, [f"attention: regions[{i}]" for i in range(4)], []),
        ("env=catch attention=ff algo=dqn", True, ["saliency: Q-value", "saliency: value"], []),
        ("env=gym model.memory=transformer", False, [], ["time"]),
        (PQN_OVERRIDES, True, ["attention: regions", "saliency: Q-value", "saliency: value"], ["channels"]),
        (CUSTOM_CORE_OVERRIDES, True, ["attention: regions", "saliency: policy", "saliency: value"], ["channels"]),
    ],
)
def test_the_panels_depend_on_the_network(tmp_path, overrides, with_saliency, spatial_captions, nonspatial_names):
    recording = record_agent(attnrl.load(save_run(tmp_path, overrides)), 2, with_saliency)
    assert list(recording.spatial_maps) == spatial_captions
    assert list(recording.nonspatial_maps) == nonspatial_names
    renderer = PanelRenderer(recording)
    assert renderer.render_frame(0).tobytes() != renderer.render_frame(1).tobytes()
    assert renderer.render_contact_sheet().height > 420 * len(spatial_captions)
