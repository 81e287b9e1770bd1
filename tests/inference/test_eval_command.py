import json
import shutil
from unittest.mock import Mock

import pytest
import support
from saved_agents import (
    BRIGHT_SQUARE_OVERRIDES,
    CUSTOM_CORE_OVERRIDES,
    PQN_OVERRIDES,
    save_run,
    set_bright_square_policy,
)

import attnrl
from attnrl.cli import eval as eval_command
from attnrl.errors import UserError
from attnrl.inference import progress
from attnrl.interpretability.attention_video import PRETRAINED_CHECKPOINT
from attnrl.storage.checkpoints import load_checkpoint, save_checkpoint
from attnrl.sweeps import evaluation_job
from attnrl.sweeps.evaluation_overrides import build_evaluation_config

SPACES_OVERRIDES = "env=gym env.id=space_envs:Spaces-v0 algo=ppo algo.reward_scale=1"


def run_eval(run_path, *overrides):
    """Return the stored evaluation. `run_path` is a run directory or a standalone checkpoint."""
    eval_command.main([run_path], overrides)
    directory = run_path if run_path.is_dir() else run_path.parent
    return json.loads(max(directory.glob("evaluations/eval-*.json")).read_text())


@pytest.mark.integration
def test_additional_evaluations_do_not_replace_the_final_evaluation(tmp_path):
    run = support.train_run(tmp_path, "env=gym algo=a2c total_steps=200 eval.episodes=6")
    original_result = (run.path / "result.json").read_bytes()
    first = run_eval(run.path, "eval.episodes=13")
    second = run_eval(run.path, "eval.episodes=13", "eval.seed=2")
    assert len(first["scores"]) == 13
    assert first["scores"] != second["scores"]
    assert first["env_steps"] == run.read_result()["env_steps"]
    assert run_eval(run.path, "eval.seed=0")["scores"] == run.read_result()["eval"]["scores"]
    assert (run.path / "result.json").read_bytes() == original_result


def test_sticky_actions_are_applied_and_recorded(tmp_path, capsys):
    run_path = save_run(tmp_path, "env.id=Breakout")
    evaluation = run_eval(run_path, "eval.episodes=1", "env=atari_sticky", "eval.max_steps=5")
    env = evaluation["protocol"]["env"]
    assert (env["id"], env["sticky_actions"], env["noop_max"]) == ("breakout", 0.25, 0)
    assert evaluation["cut_short"] == [True]
    assert "over 1 episodes (1 truncated)" in capsys.readouterr().out


def test_a_stored_result_is_reused_until_the_request_or_the_weights_change(tmp_path, capsys):
    run_path = save_run(tmp_path, "env=recall")
    first = run_eval(run_path, "eval.episodes=2")
    assert run_eval(run_path, "env=recall", "env.id=attnrl/Recall-v0", "eval.episodes=2") == first
    assert "already stored" in capsys.readouterr().out
    assert run_eval(run_path, "eval.episodes=2", "env.options.delay=7")["lengths"] == [8, 8]
    checkpoint = load_checkpoint(run_path / "checkpoints/last.ckpt")
    checkpoint["network"]["normalizer.mean"] += 1
    save_checkpoint(run_path / "checkpoints/last.ckpt", checkpoint)
    run_eval(run_path, "eval.episodes=2")
    assert len(list(run_path.glob("evaluations/eval-*.json"))) == 3


def test_after_a_reverted_edit_the_newest_evaluation_has_the_current_code(tmp_path, monkeypatch):
    run_path = save_run(tmp_path, "env=recall")
    for digest in "aaaa", "bbbb", "aaaa", "aaaa":
        monkeypatch.setattr(evaluation_job, "compute_fingerprint", Mock(return_value={"wrapper": digest}))
        assert run_eval(run_path, "eval.episodes=2")["code"] == {"wrapper": digest}
    assert len(list(run_path.glob("evaluations/eval-*.json"))) == 3


def test_a_wrapper_applies_to_the_evaluation(tmp_path):
    run_path = save_run(tmp_path, BRIGHT_SQUARE_OVERRIDES, modify_network=set_bright_square_policy)
    assert run_eval(run_path, "eval.episodes=40")["mean"] == 1
    blank_frames = "env.wrappers=[{_target_: attnrl.envs.Flicker, probability: 1}]"
    assert run_eval(run_path, "eval.episodes=40", blank_frames)["mean"] == pytest.approx(0.5, abs=0.25)


def test_a_plain_evaluation_also_scores_a_true_region(tmp_path, capsys):
    run_path = save_run(tmp_path, "env=diagnostic model.centre_inputs=false algo.reward_scale=1")
    run_eval(run_path, "eval.episodes=2")
    assert "times uniform" in capsys.readouterr().out
    eval_command.main([run_path], ["eval.episodes=2"], true_region=True)
    assert "already stored" in capsys.readouterr().out
    assert sorted(path.name for path in run_path.glob("evaluations/*.json")) == ["eval-1.json", "true_region-1.json"]


def test_another_env_id_is_evaluated_without_a_deleted_option(tmp_path):
    run_path = save_run(tmp_path, "env=gym env.id=toy_envs:Counter-v0 +env.options.reward=2")
    evaluation = run_eval(run_path, "eval.episodes=1", "env.id=toy_envs:ShortOrLong-v0", "~env.options.reward")
    assert (evaluation["scores"], evaluation["protocol"]["env"]["id"]) == ([100], "toy_envs:ShortOrLong-v0")


@pytest.fixture(scope="module")
def pong_agent(tmp_path_factory):
    return attnrl.load(save_run(tmp_path_factory.mktemp("pong"), "env.id=Pong"))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("env.id=Pong", {"id": "pong", "sticky_actions": 0}),
        ("env.id=SpaceInvaders", {"id": "space_invaders"}),
        ("env.id=ALE/Pong-v5", {"id": "pong", "sticky_actions": 0.25}),
        ("env.sticky_actions=0.1 env.id=ALE/Pong-v5 env=atari_sticky", {"sticky_actions": 0.1, "noop_max": 0}),
        (
            "env.wrappers.0.probability=0.25 env=atari_flicker",
            {"wrappers": [{"_target_": "attnrl.envs.Flicker", "probability": 0.25}]},
        ),
        ("env.mode=1 env.difficulty=2", {"mode": 1, "difficulty": 2}),
    ],
)
def test_a_compatible_atari_condition_is_resolved(pong_agent, overrides, expected):
    env = build_evaluation_config(pong_agent, overrides.split()).env
    assert {key: getattr(env, key) for key in expected} == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.id=Qbert", r"actions discrete \[NOOP, FIRE, UP, RIGHT, LEFT, DOWN\] instead of .*LEFTFIRE"),
        ("env.crop_top=30", "visible screen rows 14.3% to 100.0% instead of 0.0% to 100.0%"),
        ("env.frame_stack=2", "observations uint8 2 × "),
        ("env=catch", "does not apply"),
    ],
)
def test_an_incompatible_atari_condition_names_the_difference(pong_agent, override, message):
    with pytest.raises(UserError, match=message):
        build_evaluation_config(pong_agent, [override])


@pytest.mark.parametrize(
    ("trained", "override", "message"),
    [
        ("+env.options.action=multi_discrete", "env.options.action=multi_binary", r"action\[1\]: 2\] instead of"),
        ("+env.options.action=box", "env.options.action=discrete", r"instead of continuous \[action\[0\]: 0 to 4"),
        ("+env.options.mask=info", "env.action_masks=false", "action mask absent instead of present"),
        (
            "+env.options.observation=tuple env.observation_keys=[0]",
            "env.observation_keys=[3]",
            r"gives vector entries \[3: 3\] instead of \[0: 3\]",
        ),
    ],
)
def test_an_incompatible_space_names_the_difference(tmp_path, trained, override, message):
    with pytest.raises(UserError, match=message):
        run_eval(save_run(tmp_path, SPACES_OVERRIDES, trained), override)


@pytest.mark.parametrize(("overrides", "expected"), [([], True), (["env.fire_on_reset=false"], False)])
def test_fire_on_reset_can_be_overridden_for_a_checkpoint_without_that_key(tmp_path, overrides, expected):
    checkpoint_path = shutil.copy(PRETRAINED_CHECKPOINT, tmp_path / "agent.ckpt")
    assert "fire_on_reset" not in load_checkpoint(checkpoint_path)["config"]["env"]
    evaluation = run_eval(checkpoint_path, "eval.episodes=1", "eval.max_steps=5", *overrides)
    assert evaluation["protocol"]["env"]["fire_on_reset"] is expected
    assert evaluation["lengths"] == [5]


@pytest.mark.parametrize(("overrides", "metric_names"), [(PQN_OVERRIDES, ["mean_q"]), (CUSTOM_CORE_OVERRIDES, [])])
def test_pqn_and_a_custom_core_are_evaluated(tmp_path, overrides, metric_names):
    evaluation = run_eval(save_run(tmp_path, overrides), "eval.episodes=3")
    assert len(evaluation["scores"]) == 3
    assert not any(evaluation["cut_short"])
    assert list(evaluation["means"]) == metric_names


def test_progress_counts_completed_episodes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "LINE_INTERVAL_SECONDS", 0)
    run_eval(save_run(tmp_path, "env=recall"), "eval.episodes=13")
    lines = capsys.readouterr().err.splitlines()
    assert lines[1].startswith("eval: 0/13 episodes, 10 steps, ")
    assert lines[-1].startswith("eval: 10/13 episodes, 65 steps, ")


def test_progress_stays_at_the_total_when_a_round_exceeds_round_steps(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "LINE_INTERVAL_SECONDS", 0)
    evaluation = run_eval(save_run(tmp_path, "env=recall"), "eval.round_steps=2", "eval.rounds=2")
    assert min(evaluation["lengths"]) > 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("eval: 4/4 steps, ")


@pytest.fixture(scope="module")
def catch_run_path(tmp_path_factory):
    return save_run(tmp_path_factory.mktemp("catch"), "env=catch")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("eval.episodes=0", "out of range"),
        ("eval.episodes=many", "eval.episodes"),
        ("eval.episode=3", "Did you mean episodes"),
        ("eval.episodes=1,2", "is a sweep"),
        ("eval.episodes", "eval.episodes"),
        ("~eval.episodes", "eval.episodes"),
        ("eval.episodes.x=3", "eval.episodes"),
        ("attention=ff", "cannot change after training"),
        ("env=atari_sticky", "does not apply to a run of env=catch"),
        ("eval.every_steps=5", "during training"),
        ("~env.options.missing", "cannot be applied"),
        ("env.wrappers.0.probability=1", "cannot be applied"),
        ("env.id=Missing-v0", "not a Gymnasium environment"),
        ("env.sticky_actions=0.25", "Atari only"),
        ("env.frame_size=84", r"observations uint8 1 × \[1, 84, 84\] instead of uint8 1 × \[1, 60, 60\]"),
    ],
)
def test_an_invalid_override_gives_a_one_line_error(catch_run_path, override, message):
    with pytest.raises(UserError, match=message) as error:
        run_eval(catch_run_path, override)
    assert "\n" not in str(error.value)
    assert not (catch_run_path / "evaluations").exists()
