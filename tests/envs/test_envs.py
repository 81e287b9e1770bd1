"""The vector envs: Atari ids and protocol, Gymnasium's frame stack, and the built-in tasks."""

from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image
from support import build_config

from attnrl.config.migrations import migrate_config
from attnrl.config.parsing import parse_config
from attnrl.envs import make_vector_env
from attnrl.envs.atari_ids import get_rom_names, parse_atari_id
from attnrl.envs.probe import probe_env
from attnrl.experience.episode_statistics import EpisodeStatisticsTracker
from attnrl.runtime.seeds import Stream, create_generator, draw_env_seeds

PAPER_ACTION_COUNTS = {
    "Gravitar": 18, "StarGunner": 18, "TimePilot": 10, "Seaquest": 18, "Centipede": 18,
    "Breakout": 4, "NameThisGame": 6, "Amidar": 10, "Assault": 7, "Boxing": 18,
}  # fmt: skip


@pytest.mark.parametrize(
    ("env_id", "rom", "sticky"),
    [
        ("Pong", "pong", 0),
        ("PONG", "pong", 0),
        ("space_invaders", "space_invaders", 0),
        ("SpaceInvaders", "space_invaders", 0),
        ("Space Invaders", "space_invaders", 0),
        ("Ms. Pac-Man", "ms_pacman", 0),
        ("Q*bert", "qbert", 0),
        ("ALE/Pong-v5", "pong", 0.25),
        ("ale/pong-V5", "pong", 0.25),
        ("PongNoFrameskip-v4", "pong", 0),
        ("PongNoFrameskip-v0", "pong", 0.25),
    ],
)
def test_atari_ids_are_parsed_in_any_spelling(env_id, rom, sticky):
    atari_id = parse_atari_id(env_id)
    assert (atari_id.rom, atari_id.sticky_actions) == (rom, sticky)


def test_every_rom_name_parses_to_itself():
    assert len(get_rom_names()) > 100
    assert all(parse_atari_id(rom).rom == rom for rom in get_rom_names().values())


@pytest.mark.parametrize(
    ("overrides", "sticky"),
    [("env.id=ALE/Pong-v5", 0.25), ("env=atari_sticky", 0.25), ("env.id=ALE/Pong-v5 env.sticky_actions=0.1", 0.1)],
)
def test_sticky_actions_come_from_the_id_the_group_or_an_override(overrides, sticky):
    assert build_config(overrides).env.sticky_actions == sticky


@pytest.mark.parametrize(("env_id", "action_count"), PAPER_ACTION_COUNTS.items())
def test_action_counts_match_the_paper(env_id, action_count):
    spec = probe_env(build_config("experiment=ling2020", f"env.id={env_id}").env).spec
    assert (spec.action_count, spec.shape) == (action_count, (1, 84, 84))


def run_random_episode(envs, seed=0):
    rng = np.random.default_rng(seed)
    tracker = EpisodeStatisticsTracker(1)
    steps = []
    while True:
        lives = envs.lives[0]
        step = envs.step(rng.integers(envs.spec.action_count, size=1))
        steps.append((lives, step))
        if episodes := tracker.record_step(step):
            return episodes[0], steps


def test_breakout_has_five_lives_per_episode():
    with make_vector_env(build_config("env.id=Breakout").env, [0]) as envs:
        episode, steps = run_random_episode(envs)
        assert not envs.observations[0, :3].any() and envs.observations[0, 3].any()
    assert list(dict.fromkeys(lives for lives, _ in steps)) == [5, 4, 3, 2, 1]
    assert sum(step.life_lost[0] for _, step in steps) == 4
    assert episode["length"] == len(steps)


def test_scores_are_unclipped():
    with make_vector_env(build_config("env.id=SpaceInvaders").env, [0]) as envs:
        episode, steps = run_random_episode(envs)
    rewards = [step.reward[0] for _, step in steps]
    assert max(rewards) >= 5 and episode["score"] == sum(rewards)


def test_max_frames_truncates_and_returns_the_final_observation():
    with make_vector_env(
        build_config("env.id=Pong env.max_frames=200 env.crop_top=34 env.crop_bottom=16").env, [0]
    ) as envs:
        while True:
            previous_observations = envs.observations
            step = envs.step(np.zeros(1, int))
            if step.ended[0]:
                break
    assert step.truncated[0] and not step.terminated[0]
    np.testing.assert_array_equal(step.final_observations[0][:3], previous_observations[0, 1:])


@pytest.mark.parametrize(("overrides", "expected_variation"), [("", True), ("env.fire_on_reset=true", False)])
def test_the_first_serve_of_breakout_varies_with_the_seed_unless_reset_fires(overrides, expected_variation):
    """A serve is identified by the column in which the ball approaches the paddle."""
    env_count = 8
    with make_vector_env(build_config("env.id=Breakout", overrides).env, range(env_count)) as envs:
        fire = np.full(env_count, envs.spec.action_names.index("FIRE"))
        ball_columns = {}
        for _ in range(40):
            for index, rows in enumerate(envs.observations[:, -1, 68:74, 5:79]):  # above the paddle
                if rows.any():
                    ball_columns.setdefault(index, int(rows.max(0).argmax()))
            envs.step(fire)
    assert len(ball_columns) == env_count
    assert (np.ptp(list(ball_columns.values())) > 10) == expected_variation


def test_a_stored_atari_config_keeps_fire_on_reset_and_the_screen_height_of_its_crop():
    settings = asdict(build_config("env.id=Pacman env.crop_top=40 env.crop_bottom=40"))
    assert (settings["env"].pop("fire_on_reset"), settings["env"].pop("screen_height")) == (False, None)
    stored_env = parse_config(migrate_config(settings)).env
    assert (stored_env.fire_on_reset, stored_env.screen_height) == (True, 210)
    with make_vector_env(stored_env, [0]) as envs:
        assert 210 * np.array(envs.spec.visible_rows) == pytest.approx([40, 170], abs=1)


@pytest.mark.parametrize(("env_id", "screen_height"), [("Pacman", 250), ("Pong", 210)])
def test_cropping_and_rendering_use_the_screen_height_of_the_rom(env_id, screen_height):
    cfg = build_config(f"env.id={env_id} env.crop_top=40 env.crop_bottom=40")
    with make_vector_env(cfg.env, [1], render=True) as envs:
        top, bottom = (round(fraction * screen_height) for fraction in envs.spec.visible_rows)
        screen = envs.render()[0]
        frame = envs.observations[0, -1]
    assert (top, bottom) == pytest.approx((40, screen_height - 40), abs=1)
    assert screen.shape == (screen_height, 160, 3)
    expected = Image.fromarray(screen[top:bottom]).convert("L").resize(frame.shape, Image.Resampling.BOX)
    assert np.corrcoef(frame.ravel(), np.ravel(expected))[0, 1] > 0.8


def test_an_action_out_of_range_raises_and_does_not_hang():
    with make_vector_env(build_config("env.id=Pong").env, [0]) as envs, pytest.raises(ValueError, match="from 0 to 5"):
        envs.step(np.array([6]))


def test_gymnasium_stacks_frames_with_zeros_as_ale_does():
    cfg = build_config(
        "env=gym env.id=toy_envs:Counter-v0 env.frame_stack=2 +env.options={truncates:true,first_action:5}"
    )
    with make_vector_env(cfg.env, [8]) as envs:
        observations = [envs.observations[0].tolist()]
        for _ in range(3):
            step = envs.step(np.zeros(1, int))
            observations.append(envs.observations[0].tolist())
    assert observations == [[0, 0, 0, 1, 0, 8], [1, 0, 8, 1, 1, 8], [1, 1, 8, 1, 2, 8], [0, 0, 0, 2, 0, 8]]
    assert step.final_observations[0].tolist() == [1, 2, 8, 1, 3, 8]


@pytest.mark.parametrize(
    ("options", "channels"),
    [
        ("shape:[50,70,3]", 3),
        ("shape:[3,50,70]", 3),
        ("shape:[50,50]", 1),
        ("shape:[30,30,4],dtype:bool,high:1", 4),
        ("shape:[96,96,1],dtype:float32,high:1", 1),
        ("shape:[32,40],dtype:float64,high:7", 1),
    ],
)
def test_images_of_any_layout_are_resized_and_stacked(options, channels):
    with make_vector_env(
        build_config(f"env=gym env.id=toy_envs:ConstantImage-v0 +env.options={{{options}}}").env, [0]
    ) as envs:
        assert envs.spec.shape == (4 * channels, 84, 84)
        high = int(options.partition("high:")[2] or 255)
        assert (envs.observations[0, -channels:] == high).all()
        assert envs.render().dtype == np.uint8


def test_discrete_observations_are_one_hot():
    with make_vector_env(build_config("env=gym env.id=FrozenLake-v1").env, [0]) as envs:
        assert envs.observations.tolist() == [[1] + [0] * 15]


def test_mountain_car_returns_the_shaped_reward_and_records_the_true_return():
    tracker = EpisodeStatisticsTracker(1)
    with make_vector_env(build_config("env=mountain_car").env, [0]) as envs:
        while not (episodes := tracker.record_step(step := envs.step(np.array([2 * (envs.observations[0, 1] >= 0)])))):
            position, velocity = envs.observations[0]
            assert step.reward[0] == pytest.approx(abs(position + 0.6) + 10 * abs(velocity))
    assert episodes[0]["reached_flag"] == 1 and episodes[0]["true_return"] == -episodes[0]["length"] > -200
    assert probe_env(build_config("env=mountain_car env.options.hide_velocity=true").env).spec.shape == (1,)


def test_seeds_differ_across_workers_evaluation_and_consecutive_run_seeds():
    training_seeds = [
        draw_env_seeds(create_generator(seed, Stream.TRAINING, launch_index), 8)
        for seed in range(3)
        for launch_index in range(4)
    ]
    evaluation_seeds = [
        draw_env_seeds(create_generator(seed, Stream.EVALUATION), 30, for_evaluation=True) for seed in range(3)
    ]
    training_seeds, evaluation_seeds = np.concatenate(training_seeds), np.concatenate(evaluation_seeds)
    assert len({*training_seeds, *evaluation_seeds}) == len(training_seeds) + len(evaluation_seeds)
    assert (training_seeds % 2 == 0).all() and (evaluation_seeds % 2 == 1).all()
