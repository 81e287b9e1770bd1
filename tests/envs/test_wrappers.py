"""`env.wrappers` on every back end, the frame wrappers, and Atari's modes."""

from dataclasses import asdict

import numpy as np
import pytest
from batch_envs import IDENTITY, count_events, record_trajectory
from lifecycle import call_cli
from support import build_config

from attnrl.config.schema import EnvConfig
from attnrl.config.user_code import get_module_names
from attnrl.envs import make_vector_env
from attnrl.errors import UserError
from attnrl.runtime.user_modules import validate_module_locations
from attnrl.storage.run_directory import RunDirectory

FLICKER = {"_target_": "attnrl.envs.Flicker"}
DISTRACTORS = {"_target_": "attnrl.envs.Distractors"}
PONG = {"backend": "ale", "id": "pong"}
DOT = {"id": "batch_envs:Dot-v0", "frame_size": 32}


def record_config(settings, step_count, seeds=(2, 4), render=False, **overrides):
    with make_vector_env(EnvConfig(**settings | overrides), seeds, render=render) as envs:
        return envs.spec, record_trajectory(envs, step_count, render)


@pytest.mark.parametrize(
    ("settings", "step_count", "events"),
    [
        (
            {
                "backend": "ale",
                "id": "breakout",
            },
            200,
            ["life_lost", "terminated"],
        ),
        (PONG | {"sticky_actions": 0.25, "fire_on_reset": True, "max_frames": 100, "crop_top": 34}, 40, ["truncated"]),
        (PONG | {"frame_skip": 1, "noop_max": 0, "full_action_space": True, "max_frames": 30}, 40, ["truncated"]),
        (DOT, 40, ["terminated", "truncated"]),
        ({"backend": "envpool", "id": "MiniGrid-LavaGapS5-v0"}, 110, ["terminated"]),
        ({"backend": "envpool", "id": "Pendulum-v1", "frame_stack": 2}, 210, ["truncated"]),
    ],
)
def test_an_identity_wrapper_gives_the_same_trajectory(settings, step_count, events):
    render = settings.get("backend") == "ale"
    expected_spec, expected = record_config(settings, step_count, render=render)
    spec, records = record_config(settings, step_count, render=render, wrappers=[IDENTITY])
    assert spec == expected_spec
    np.testing.assert_equal(records, expected)
    assert all(count_events(records, event) for event in events)


def test_wrappers_apply_in_order_with_their_arguments():
    scale = {"_target_": "batch_envs.ScaleReward", "factor": 10}
    clip = {"_target_": "gymnasium.wrappers.ClipReward", "min_reward": 0, "max_reward": 3}
    for wrappers, expected_reward in ([scale, clip], 3), ([clip, scale], 10):
        assert record_config({"id": "CartPole-v1"}, 1, wrappers=wrappers)[1][0]["reward"][0] == expected_reward


def test_a_list_reaches_a_wrapper_that_requires_a_tuple():
    reshape = {"_target_": "gymnasium.wrappers.ReshapeObservation", "shape": [84, 84, 1]}
    np.testing.assert_equal(record_config(PONG, 3, [2], wrappers=[reshape])[1], record_config(PONG, 3, [2])[1])


def test_atari_keeps_its_defaults_under_wrappers():
    expected = asdict(build_config("env=atari"))
    for override in ("env=atari_flicker", "env=atari_distractors", "env.wrappers=[{_target_:gymnasium.Wrapper}]"):
        settings = asdict(build_config(override))
        assert settings["env"]["wrappers"]
        settings["env"] |= {"name": "atari", "wrappers": []}
        assert settings == expected


def test_a_frame_wrapper_without_effect_keeps_ales_frame_stack():
    settings = PONG | {"max_frames": 40}
    _, records = record_config(settings, 25, wrappers=[FLICKER | {"probability": 0}])
    np.testing.assert_equal(records, record_config(settings, 25)[1])
    assert count_events(records, "truncated")


def test_flicker_blanks_single_frames_and_screens_and_keeps_the_other_entries():
    spec, plain_records = record_config(DOT, 500, render=True)
    _, records = record_config(DOT, 500, render=True, wrappers=[FLICKER | {"probability": 0.3}])
    plain, flickering = (
        spec.unpack_observations(np.array([record["observations"] for record in items]))
        for items in (plain_records, records)
    )
    is_visible = flickering.main.any((3, 4))  # [T, B, stack]
    np.testing.assert_equal(flickering, plain._replace(main=plain.main * is_visible[..., None, None]))
    assert is_visible[..., -1].mean() == pytest.approx(0.7, abs=0.05)
    continues = ~np.array([record["terminated"] | record["truncated"] for record in records[:-1]])
    np.testing.assert_equal(is_visible[1:, :, :-1][continues], is_visible[:-1, :, 1:][continues])
    np.testing.assert_equal(np.array([record["screens"].any((1, 2, 3)) for record in records]), is_visible[..., -1])

    final_images = [
        spec.unpack_observations(x).main for record in records for x in record["final_observations"].values()
    ]
    assert np.mean([image[-1].any() for image in final_images]) == pytest.approx(0.7, abs=0.15)


def test_frame_wrappers_depend_only_on_their_envs_seed():
    cfg = EnvConfig(**DOT, wrappers=[DISTRACTORS, FLICKER])
    with make_vector_env(cfg, [2, 4]) as envs, make_vector_env(cfg, [6]) as single_env:
        single_env.reset([4])
        for _ in range(30):
            np.testing.assert_equal(envs.observations[1], single_env.observations[0])
            actions = envs.spec.unpack_observations(envs.observations).invalid_actions.argmin(1)
            envs.step(actions)
            single_env.step(actions[1:])


def test_distractors_move_and_appear_at_the_same_position_on_the_screen():
    settings = PONG | {"crop_top": 34, "crop_bottom": 16}
    wrappers = [DISTRACTORS | {"count": 1, "size": 0.25, "speed": 0.1}]
    spec, plain_records = record_config(settings, 30, render=True)
    _, records = record_config(settings, 30, render=True, wrappers=wrappers)
    top, bottom = np.multiply(spec.visible_rows, 210)
    corners = set()
    for plain, record in zip(plain_records, records, strict=True):
        rows, columns = np.nonzero(record["observations"][0, -1] != plain["observations"][0, -1])
        screen_rows, screen_columns = np.nonzero((record["screens"][0] != plain["screens"][0]).any(-1))
        assert len(rows) == 21 * 21
        assert (screen_rows.mean() - top) / (bottom - top) == pytest.approx(rows.mean() / 84, abs=0.02)
        assert screen_columns.mean() / 160 == pytest.approx(columns.mean() / 84, abs=0.02)
        corners.add((rows[0], columns[0]))
    assert len(corners) > 20


def test_the_mode_and_the_difficulty_change_the_game():
    breakout = {"backend": "ale", "id": "breakout"}
    default, first, other_mode, other_difficulty = (
        np.array([record["observations"] for record in record_config(breakout, 60, seeds=[2], **keys)[1]])
        for keys in ({}, {"mode": 0, "difficulty": 0}, {"mode": 12}, {"difficulty": 1})
    )
    np.testing.assert_equal(first, default)
    assert (other_mode != default).any() and (other_difficulty != default).any()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env.mode=7", "env.mode=7 does not exist in pong. The values are 0, 1."),
        ("env.difficulty=9", "The values are 0, 1, 2, 3."),
        ("env.wrappers=[flicker]", "env.wrappers.0=flicker has no _target_"),
        ("env.wrappers=[{_target_:os.getcwd}]", "must be a subclass of gymnasium.core.Wrapper"),
        ("env.wrappers=[{_target_:pathlib.Path}]", "must be a subclass of gymnasium.core.Wrapper"),
        ("env.wrappers=[{_target_:missing.Wrapper}]", "env.wrappers.0._target_=missing.Wrapper cannot be imported"),
        ("env.wrappers=[{_target_:attnrl.envs.Flicker,p:1}]", "env.wrappers.0: Flicker cannot be created: .* 'p'"),
        ("env=atari_flicker env.wrappers.0.probability=2", "probability=2 must be a number from 0 to 1"),
        ("env=atari_distractors env.wrappers.0.count=1.5", "count=1.5 must be an integer"),
        ("env=gym env.wrappers=[{_target_:attnrl.envs.Distractors}]", "it needs uint8 images"),
        ("env=gym env.wrappers=[{_target_:gymnasium.wrappers.TimeLimit}]", "max_episode_steps"),
        ("env.wrappers=[{_target_:attnrl.envs.Flicker},{_target_:gymnasium.Wrapper}]", "Move it before Flicker"),
    ],
)
def test_invalid_settings_are_named(overrides, message):
    with pytest.raises(UserError, match=message):
        build_config(overrides)


def test_a_wrapper_that_came_with_a_run_is_rejected(tmp_path, monkeypatch):
    (tmp_path / "received").mkdir()
    (tmp_path / "received" / "wrapper.py").touch()
    monkeypatch.chdir(tmp_path)
    module_names = get_module_names({"env": {"id": "CartPole-v1", "wrappers": [{"_target_": "received.wrapper.W"}]}})
    with pytest.raises(UserError, match="came with the run"):
        validate_module_locations(module_names, tmp_path / "received")


@pytest.mark.integration
@pytest.mark.usefixtures("working_directory")
def test_a_sweep_over_wrappers_trains_resumes_and_records_the_code(tmp_path):
    arguments = ["train", "-m", "env=recall", "algo=a2c", "logger=none", "trainer=cpu", "trainer.cores=1"]
    arguments += ["eval.episodes=2", "hydra/launcher=basic"]
    arguments.append("env.wrappers=[{_target_:batch_envs.ScaleReward,factor:3}],[{_target_:attnrl.envs.Flicker}]")
    for total_steps in (80, 160):
        assert call_cli(*arguments, f"total_steps={total_steps}") == 0
    results = [RunDirectory(path.parent).read_result() for path in tmp_path.rglob("result.json")]
    flickering, scaled = sorted(results, key=lambda result: abs(result["eval"]["max"]))
    assert (flickering["env_steps"], scaled["env_steps"]) == (160, 160)
    assert abs(scaled["eval"]["max"]) == 3 and list(scaled["code"]) == ["batch_envs"] and not flickering.get("code")
