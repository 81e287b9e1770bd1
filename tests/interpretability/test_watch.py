import imageio_ffmpeg
import pytest
import support
from PIL import Image
from saved_agents import CUSTOM_CORE_OVERRIDES, PQN_OVERRIDES, save_run

import attnrl
from attnrl.cli import watch
from attnrl.errors import UserError
from attnrl.interpretability.attention_video import PRETRAINED_CHECKPOINT
from attnrl.interpretability.video import write_video


def run_watch(run_path, output_path=None, steps=4, seed=0, saliency=False):
    watch.main(run_path, output_path, steps, seed, saliency)


def count_frames(video_path):
    return imageio_ffmpeg.count_frames_and_secs(video_path)[0]


@pytest.mark.integration
def test_a_snapshot_does_not_overwrite_the_video_of_its_run(tmp_path):
    run_path = save_run(tmp_path, "env=catch")
    run_watch(run_path, steps=12)
    assert count_frames(run_path / "attention.mp4") == 12
    expected = {name: (run_path / name).read_bytes() for name in ("attention.mp4", "attention.png")}

    run_watch((run_path / "checkpoints/last.ckpt").rename(run_path / "checkpoints/step=100.ckpt"))
    assert {name: (run_path / name).read_bytes() for name in expected} == expected
    assert sorted(path.suffix for path in run_path.glob("attention-step=100.*")) == [".mp4", ".png"]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("overrides", "aspect_ratio"), [(PQN_OVERRIDES, 1), (CUSTOM_CORE_OVERRIDES, 1), ("env.id=Pacman", 160 / 250)]
)
def test_pqn_a_custom_core_and_a_tall_screen_are_rendered(tmp_path, overrides, aspect_ratio):
    run_watch(save_run(tmp_path, overrides), steps=3)
    assert count_frames(tmp_path / "attention.mp4") == 3
    with Image.open(tmp_path / "attention.png") as contact_sheet:
        assert contact_sheet.width == 3 * round(420 * aspect_ratio) + 4 * 16  # three screens, and padding


@pytest.mark.integration
@pytest.mark.parametrize(
    ("observation", "action", "overrides"),
    [
        ("image_and_vector", "multi_discrete", "attention=vam +env.options.mask=info"),
        ("grid", "box", "attention=self"),
        ("grid_and_text", "discrete", "attention=ff +env.options.mask=method"),
    ],
)
def test_compound_observations_and_actions_are_rendered(tmp_path, observation, action, overrides):
    options = f"+env.options.observation={observation} +env.options.action={action}"
    run_watch(save_run(tmp_path, "env=gym env.id=space_envs:Spaces-v0 algo=ppo", options, overrides), saliency=True)
    assert count_frames(tmp_path / "attention.mp4") == 4


@pytest.mark.integration
def test_an_image_without_a_spatial_map_implies_saliency(tmp_path):
    run_path = save_run(tmp_path, "env=catch attention=fam")
    for saliency in (False, True):
        run_watch(run_path, tmp_path / f"{saliency}.gif", steps=1, saliency=saliency)
    assert (tmp_path / "False.png").read_bytes() == (tmp_path / "True.png").read_bytes()


@pytest.mark.integration
def test_a_map_over_time_is_rendered_for_vector_observations(tmp_path):
    run_path = save_run(tmp_path, "env=gym model.memory=transformer")
    with pytest.raises(UserError, match="--saliency needs images"):
        run_watch(run_path, saliency=True)
    run_watch(run_path)
    assert count_frames(tmp_path / "attention.mp4") == 4


@pytest.mark.integration
def test_the_seed_determines_the_content_of_a_gif(tmp_path):
    run_path = save_run(tmp_path / "run", "env=catch")
    gif_paths = [tmp_path / "new" / f"{index}.gif" for index in range(3)]
    for gif_path, seed in zip(gif_paths, (0, 0, 1), strict=True):
        run_watch(run_path, gif_path, steps=2, seed=seed)
    assert gif_paths[0].read_bytes() == gif_paths[1].read_bytes() != gif_paths[2].read_bytes()
    with Image.open(gif_paths[0]) as gif:
        assert gif.n_frames == 2
    assert gif_paths[0].with_suffix(".png").exists()
    assert not list(run_path.glob("attention*"))


@pytest.mark.integration
def test_an_encoding_failure_preserves_the_existing_video(tmp_path):
    video_path = tmp_path / "video.mp4"
    video_path.write_bytes(b"existing")
    with pytest.raises(UserError, match="ffmpeg could not write"):
        write_video(video_path, lambda index: Image.new("RGB", (301, 301)), 9, 10)  # H.264 needs even sizes
    assert list(tmp_path.iterdir()) == [video_path]
    assert video_path.read_bytes() == b"existing"


def test_vector_observations_and_invalid_arguments_are_rejected(tmp_path):
    run_path = save_run(tmp_path, "env=gym")
    for arguments, message in [
        ({}, "are vectors"),
        ({"output_path": tmp_path / "video.avi"}, r"\.mp4 or \.gif"),
        ({"steps": 0}, "--steps 0"),
        ({"seed": -1}, "--seed -1"),
    ]:
        with pytest.raises(UserError, match=message):
            run_watch(run_path, **arguments)
    assert not list(run_path.glob("*attention*"))


@pytest.mark.integration
def test_the_default_is_the_pretrained_agent_and_the_working_directory(tmp_path):
    support.run_cli("watch", "--steps", 3, cwd=tmp_path)
    assert count_frames(tmp_path / "breakout-dam.mp4") == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["breakout-dam.mp4", "breakout-dam.png"]


def test_the_pretrained_agent_is_small_and_outperforms_a_random_policy():
    assert PRETRAINED_CHECKPOINT.stat().st_size < 2_000_000
    agent = attnrl.load(PRETRAINED_CHECKPOINT)
    total_reward = 0
    with agent.games(2) as envs:
        for _ in range(400):
            output = agent.act(envs.observations)
            step = envs.step(output.action)
            agent.reset(step.ended)
            total_reward += step.reward.mean()
    assert set(output.attention) == {"regions", "channels"}
    assert total_reward > 6  # a random policy gets about 3 in as many steps
