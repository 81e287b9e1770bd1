"""A Gymnasium env's own vector implementation, and EnvPool."""

import sys

import gymnasium
import numpy as np
import pytest
from batch_envs import count_events, record_trajectory
from support import build_config

from attnrl.config.schema import EnvConfig
from attnrl.envs import make_vector_env
from attnrl.envs.gym import SequentialVectorEnv
from attnrl.envs.native import NativeVectorEnv
from attnrl.errors import UserError


@pytest.mark.parametrize("mode", ["SameStep", "Disabled", "NextStep"])
def test_a_vector_implementation_gives_the_trajectory_of_the_loop(mode):
    seeds = [5, 6, 7]  # SyncVectorEnv counts up from the first
    settings = {"id": f"batch_envs:Dot{mode}-v0", "frame_size": 32}
    with (
        make_vector_env(EnvConfig(**settings), seeds) as envs,
        make_vector_env(EnvConfig(**settings, native_vector=False), seeds) as loop_envs,
    ):
        assert type(envs.unwrapped) is (SequentialVectorEnv if mode == "NextStep" else NativeVectorEnv)
        assert type(loop_envs.unwrapped) is SequentialVectorEnv
        assert envs.spec == loop_envs.spec
        records = record_trajectory(envs, 40)
        np.testing.assert_equal(records, record_trajectory(loop_envs, 40))
        envs.reset(seeds)
        np.testing.assert_equal(record_trajectory(envs, 40), records)
    assert count_events(records, "terminated") and count_events(records, "truncated")
    for record in records:
        newest_frames = envs.spec.unpack_observations(record["observations"]).main[:, -1]
        np.testing.assert_equal(record["regions"], newest_frames == 255)
        assert record["episode_metrics"]["actions"].all()


def test_an_env_with_only_a_vector_implementation_needs_a_usable_autoreset_mode():
    make_vector_env(EnvConfig(id="batch_envs:OnlyVectorSameStep-v0"), [0]).close()
    with pytest.raises(UserError, match="SAME_STEP or DISABLED"):
        make_vector_env(EnvConfig(id="batch_envs:OnlyVectorNextStep-v0"), [0])
    with pytest.raises(UserError, match="unexpected keyword argument 'size'"):
        make_vector_env(EnvConfig(id="batch_envs:OnlyVectorSameStep-v0", options={"size": 1}), [0])


@pytest.mark.parametrize("backend", ["gymnasium", "envpool"])
def test_every_transition_of_batched_cartpole_follows_the_single_env(backend):
    cfg = EnvConfig(backend=backend, id="CartPole-v1", options={"max_episode_steps": 20})
    reference = gymnasium.make("CartPole-v1").unwrapped
    rng = np.random.default_rng(0)
    lengths = np.zeros(16)
    with make_vector_env(cfg, range(16)) as envs:
        assert not isinstance(envs, SequentialVectorEnv)
        for _ in range(50):
            observations, actions = envs.observations, rng.integers(2, size=16)
            step = envs.step(actions)
            lengths += 1
            for index in range(16):
                reference.reset()
                reference.state = observations[index].astype(float)
                expected, reward, terminated, _, _ = reference.step(actions[index])
                assert (step.reward[index], step.ended[index]) == (reward, terminated or lengths[index] == 20)
                if not step.terminated[index]:
                    actual = step.final_observations.get(index, envs.observations[index])
                    np.testing.assert_allclose(actual, expected, atol=1e-5)
            assert (np.abs(envs.observations[step.ended]) <= 0.05).all()
            lengths[step.ended] = 0


def test_procgen_keeps_its_size_and_returns_the_final_observation_of_its_level():
    cfg = build_config("env=envpool env.id=MazeEasy-v0").env
    with make_vector_env(cfg, [2, 4]) as envs:
        assert (envs.spec.shape, envs.spec.dtype) == ((3, 64, 64), np.uint8)
        first_observations = envs.observations
        np.testing.assert_equal(envs.render(), first_observations.transpose(0, 2, 3, 1))
        steps = [envs.step(np.full(2, envs.spec.action_names.index("NOOP"))) for _ in range(500)]
        assert [step.ended.any() for step in steps].index(True) == 499 and steps[-1].truncated.all()
        np.testing.assert_equal(steps[-1].final_observations, dict(enumerate(first_observations)))
        assert (envs.observations != first_observations).any((1, 2, 3)).all()
        envs.reset([4, 2])
        np.testing.assert_equal(envs.observations, first_observations[::-1])


def test_envpools_minigrid_equals_gymnasiums_and_does_not_depend_on_the_threads():
    results = []
    for backend, thread_count in ("gymnasium", 1), ("envpool", 1), ("envpool", 2):
        with make_vector_env(EnvConfig(backend=backend, id="MiniGrid-Empty-5x5-v0"), [2, 4, 6], thread_count) as envs:
            records = record_trajectory(envs, 120)
            rewards = [record.pop("reward") for record in records]
            results.append((envs.spec, records, np.round(rewards, 4), envs.render()))
    np.testing.assert_equal(results[1], results[0])
    np.testing.assert_equal(results[2], results[0])
    assert envs.spec.unusable_entries == ("mission",)
    assert count_events(records, "terminated") and count_events(records, "truncated")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env.id=Pong-v5", "Use env=atari"),
        ("env.id=Breakout", "Use env=atari"),
        ("env.id=CoinRunEasy-v0", "Did you mean CoinrunEasy-v0"),
        ("+env.options.levels=3", "unexpected keyword argument 'levels'"),
        ("+env.options.num_levels=many", "wrong type"),
        ("+env.options.batch_size=1", "multiple values"),
    ],
)
def test_invalid_envpool_settings_are_named(overrides, message):
    with pytest.raises(UserError, match=message):
        build_config("env=envpool", overrides)


def test_a_missing_envpool_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool.registration", None)
    with pytest.raises(UserError, match=r"pip install -e '.\[envpool\]'"):
        make_vector_env(EnvConfig(backend="envpool", id="MazeEasy-v0"), [0])
