"""The replay buffer, its sampler and its persistence."""

import io
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import build_config, create_network

from attnrl.algorithms.dqn.sampler import ReplaySampler
from attnrl.envs import EnvSpec, StepResult, make_vector_env
from attnrl.envs.probe import probe_env
from attnrl.experience.action_selection import ActionSelector
from attnrl.experience.collector import Rollout, RolloutCollector, collect_rollouts
from attnrl.experience.replay.buffer import ReplayBuffer, get_replay_bytes
from attnrl.experience.replay.storage import ReplayStorage
from attnrl.experience.replay.sum_tree import SumTree
from attnrl.storage.files import get_partial_path
from attnrl.storage.run_directory import RunDirectory

ALGO = build_config("env=recall algo=dqn algo.gamma=0.5 algo.rollout_steps=2 algo.learning_starts=0").algo
FRAME_STACK = 3
SPEC = EnvSpec((2,), FRAME_STACK, ("A", "B"))
COLUMNS = "frames", "episode_start", "actions", "rewards", "discounts", "terminated"


def create_observation(episode_number, t):
    """A frame is (episode_number, t); episodes count from 1, to differ from the zero padding."""
    frames = [(episode_number, k) if k >= 0 else (0, 0) for k in range(t - FRAME_STACK + 1, t + 1)]
    return np.array(frames, np.float32).ravel()


def get_reward(episode_number, t):
    return episode_number + t / 16


def write_episodes(replay, episodes):
    """Write `episodes`, each (length, ending), to stream 0, and yield after each step."""
    for episode_number, (length, ending) in enumerate(episodes, 1):
        for t in range(length):
            flags = {
                name: np.array([t == length - 1 and ending == name])
                for name in ("terminated", "truncated", "life_lost")
            }
            final_observations = {0: create_observation(episode_number, length)} if flags["truncated"][0] else {}
            step = StepResult(np.array([get_reward(episode_number, t)]), *flags.values(), final_observations, {})
            rollout = Rollout(
                ALGO,
                observations=[create_observation(episode_number, t)[None]],
                episode_start=[np.array([t == 0])],
                states=[torch.tensor([[episode_number, t]], dtype=torch.float)],
                actions=[np.array([t % 2])],
                steps=[step],
            )
            replay.add_rollout(rollout, 0)
            yield


def assert_batch_matches_episodes(batch, episodes, n, stored_state):
    """Rebuild each sample from the (episode_number, t) in its newest frame."""
    newest = batch.observations[..., -2:].astype(int)
    burn_in = 2 if stored_state else 0
    for row, column in np.ndindex(batch.episode_start.shape):
        assert (batch.observations[row, column] == create_observation(*newest[row, column])).all()
        assert batch.episode_start[row, column] == (newest[row, column, 1] == 0)
    if stored_state:
        for state, (episode_number, t) in zip(batch.state, newest[0], strict=True):
            is_final_observation = t == episodes[episode_number - 1][0]
            assert state.tolist() == [episode_number, t] or is_final_observation
    for row, column in np.ndindex(batch.actions.shape):
        episode_number, t = newest[burn_in + row, column]
        length, ending = episodes[episode_number - 1]
        transition_count = length - 1 if ending == "killed" else length  # a killed worker's last step has no result
        assert (batch.weights[row, column] > 0) == (t < transition_count)
        if t < transition_count:
            span = min(n, transition_count - t)
            assert batch.actions[row, column] == t % 2
            assert batch.rewards[row, column] == sum(0.5**k * get_reward(episode_number, t + k) for k in range(span))
            if t + span == length and ending == "terminated":
                assert batch.discounts[row, column] == 0
            else:
                assert batch.discounts[row, column] == 0.5**span
                bootstrap_frame = newest[burn_in + batch.bootstrap_indices[row, column], column]
                assert bootstrap_frame.tolist() == [episode_number, t + span]


@given(
    episodes=st.lists(
        st.tuples(st.integers(1, 9), st.sampled_from(["terminated", "truncated", "killed"])), min_size=25, max_size=30
    ),
    n=st.integers(1, 3),
    state_mode=st.sampled_from([None, "zero", "stored"]),
    is_prioritized=st.booleans(),
)
def test_no_sample_mixes_episodes_even_after_wrapping_around(episodes, n, state_mode, is_prioritized):
    is_stored = state_mode == "stored"
    burn_in = 2 if is_stored else 0
    state_size = 2 if is_stored else 0
    algo = replace(ALGO, n_step=n, prioritised=is_prioritized, stored_state=is_stored, random_length=not is_stored)
    algo = replace(algo, batch_size=4, sequences=2, sequence_length=3, burn_in=burn_in)
    replay = ReplayBuffer(SPEC, 28, 1, state_size, is_shared=False)
    sampler = ReplaySampler(replay, algo, state_mode is not None, np.random.default_rng(0))
    batch_count = 0
    for _ in write_episodes(replay, episodes):
        if sampler.is_ready:
            assert_batch_matches_episodes(batch := sampler.sample_batch(), episodes, n, is_stored)
            sampler.update_priorities(batch, batch.rewards)
            batch_count += 1
    assert batch_count


def test_a_sample_that_was_overwritten_during_the_copy_is_resampled():
    episodes = [(5, "terminated")] * 40
    replay = ReplayBuffer(SPEC, 28, 1, 0, is_shared=False)
    writer = write_episodes(replay, episodes)
    for _ in range(28):
        next(writer)
    read_observations = replay.read_observations
    pending_step_counts = [20]

    def write_then_read(*args):
        for _ in range(pending_step_counts.pop() if pending_step_counts else 0):
            next(writer)
        return read_observations(*args)

    replay.read_observations = write_then_read
    assert_batch_matches_episodes(
        ReplaySampler(replay, ALGO, False, np.random.default_rng(0)).sample_batch(), episodes, ALGO.n_step, False
    )


def fill_replay(overrides, rollout_count=1):
    cfg = build_config("algo=dqn algo.rollout_steps=12", overrides)
    envs = make_vector_env(cfg.env, [0])
    collector = RolloutCollector(envs, ActionSelector(create_network(cfg), 1, np.random.default_rng(0)), cfg.algo)
    replay = ReplayBuffer(envs.spec, 400, 1, 0, is_shared=True)
    rollouts = [collect_rollouts([collector])[0] for _ in range(rollout_count)]
    for rollout in rollouts:
        replay.add_rollout(rollout, 0)
    return replay, rollouts


@pytest.mark.parametrize(
    "overrides",
    [
        "env=gym env.id=toy_envs:Counter-v0",
        "env=gym env.id=toy_envs:Counter-v0 +env.options.truncates=true",
        "env.id=Pong attention=uniform env.noop_max=0 env.max_frames=12",
    ],
)
def test_a_three_step_task_stores_three_transitions_per_episode_with_the_original_observations(overrides):
    replay, (rollout,) = fill_replay(overrides)
    assert [episode["length"] for episode in rollout.episodes] == [3] * 4
    rows = np.arange(replay.written_row_counts[0] - rollout.steps[-1].truncated[0])
    streams = np.zeros_like(rows)
    transitions = rows[replay.is_transition(streams, rows)]
    assert len(transitions) == 12
    np.testing.assert_array_equal(
        replay.read_observations(streams[:12], transitions), np.concatenate(rollout.observations)
    )


def test_a_million_atari_transitions_fit_in_8_gb():
    assert get_replay_bytes(probe_env(build_config().env).spec, 1_000_000, stream_count=8, state_size=512) < 8e9


def assert_buffers_equal(actual, expected):
    np.testing.assert_array_equal(actual.written_row_counts, expected.written_row_counts)
    for column in [*COLUMNS, "states"] if expected.stores_state else COLUMNS:
        np.testing.assert_array_equal(actual[column], expected[column])


def test_a_snapshot_round_trip_restores_the_replay_buffer():
    replay, _ = fill_replay("env=gym", rollout_count=40)
    restored = ReplayBuffer(replay.spec, 400, 1, 0, is_shared=False)
    file = io.BytesIO()
    replay.save_snapshot(file)
    file.seek(0)
    restored.load_snapshot(file)
    assert_buffers_equal(restored, replay)


@given(st.lists(st.sampled_from([0, 0.5, 1, 7]), min_size=1, max_size=30).filter(any))
def test_sampling_is_proportional_to_the_priorities(weights):
    priorities = SumTree(len(weights))
    priorities[np.arange(len(weights))] = 3
    priorities[np.arange(len(weights))] = np.array(weights)
    fractions = (
        np.bincount(priorities.sample_indices(np.random.default_rng(0), 20_000), minlength=len(weights)) / 20_000
    )
    assert fractions == pytest.approx(np.array(weights) / sum(weights), abs=0.02)
    assert not fractions[np.array(weights) == 0].any()


def test_large_errors_are_replayed_more_often_and_weighted_down():
    algo = replace(ALGO, prioritised=True, priority_exponent=1, importance_exponent=1, batch_size=4000, n_step=1)
    replay = ReplayBuffer(SPEC, 100, 1, 0, is_shared=False)
    list(write_episodes(replay, [(1, "terminated")] * 12))
    sampler = ReplaySampler(replay, algo, False, np.random.default_rng(0))
    batch = sampler.sample_batch()
    sampler.update_priorities(batch, np.where(batch.rewards == get_reward(1, 0), 10.0, 1.0))
    batch = sampler.sample_batch()
    has_large_error = batch.rewards == get_reward(1, 0)
    assert has_large_error.mean() == pytest.approx(10 / 19, abs=0.03)
    assert batch.weights == pytest.approx(np.where(has_large_error, 0.1, 1), rel=1e-4)


@pytest.mark.parametrize("lost_segment", [None, -2])
def test_segments_restore_a_replay_that_has_wrapped_around(tmp_path, lost_segment, caplog):
    replay, restored = (ReplayBuffer(SPEC, 40, 1, 2, is_shared=False) for _ in range(2))
    storage = ReplayStorage(run := RunDirectory(tmp_path), replay)
    for step, _ in enumerate(write_episodes(replay, [(9, "terminated"), (6, "truncated")] * 10), 1):
        if step % 15 == 0:
            storage.save_segment()
    segments = sorted(run.checkpoint_directory.iterdir())
    assert len(segments) == 3  # the others hold only overwritten rows
    if lost_segment:
        segments[lost_segment].unlink()
    ReplayStorage(run, restored).load_buffer()
    if lost_segment:
        assert len(restored) == 0 and "A replay segment is missing" in caplog.text
    else:
        assert_buffers_equal(restored, replay)


def test_a_kill_during_a_save_loses_only_that_segment_and_leaves_no_temporary_file(tmp_path):
    """Stream 1 stays empty, like that of a worker that has not started."""
    run = RunDirectory(tmp_path)
    replay, restored = (ReplayBuffer(SPEC, 200, 2, 2, is_shared=False) for _ in range(2))
    list(write_episodes(replay, [(9, "terminated")]))
    ReplayStorage(run, replay).save_snapshot()
    storage = ReplayStorage(run, replay)
    storage.load_buffer()
    list(write_episodes(replay, [(6, "truncated")]))
    storage.save_segment()
    complete_paths = sorted(run.checkpoint_directory.iterdir())
    get_partial_path(run.checkpoint_directory / f"replay-{99:015}.zst").write_bytes(b"incomplete")
    ReplayStorage(run, restored).load_buffer()
    assert_buffers_equal(restored, replay)
    assert sorted(run.checkpoint_directory.iterdir()) == complete_paths


@pytest.mark.parametrize("is_write_complete", [True, False])
def test_rows_that_are_overwritten_during_a_save_are_not_restored_as_transitions(is_write_complete):
    replay, restored = (ReplayBuffer(SPEC, 28, 1, 0, is_shared=False) for _ in range(2))
    writer = write_episodes(replay, [(100, "terminated")])
    list(islice(writer, 40))
    end_rows = replay.written_row_counts.copy()
    list(islice(writer, 10))  # overwrites rows 12 to 21
    if not is_write_complete:
        replay.written_row_counts[:] = end_rows
    file = io.BytesIO()
    replay.save_rows(file, np.zeros_like(end_rows), end_rows)
    file.seek(0)
    restored.load_rows(file)
    rows = np.arange(12, 39)
    transition_rows = rows[restored.is_transition(np.zeros_like(rows), rows)]
    assert transition_rows.tolist() == list(range(22, 39))
    assert restored.read_column("frames", 0, transition_rows)[:, 1].tolist() == transition_rows.tolist()


def test_overwritten_rows_lose_their_stored_priorities():
    replay = ReplayBuffer(SPEC, 8, 1, 0, is_shared=False)
    replay.priorities.fill_(5)
    list(write_episodes(replay, [(3, "truncated")]))  # the fourth row is the final observation
    assert replay.priorities.tolist() == [[0, 0, 0, 0, 5, 5, 5, 5]]


def test_a_new_sampler_continues_with_the_stored_priorities():
    replay = ReplayBuffer(SPEC, 80, 1, 0, is_shared=False)
    algo = replace(ALGO, prioritised=True, batch_size=2000)
    list(write_episodes(replay, [(30, "terminated")]))
    sampler = ReplaySampler(replay, algo, False, np.random.default_rng(0))
    batch = sampler.sample_batch()
    sampler.update_priorities(batch, np.where(batch.sample_indices == 5, 1e4, 1e-3)[None])
    assert (
        ReplaySampler(replay, algo, False, np.random.default_rng(1)).sample_batch().sample_indices == 5
    ).mean() > 0.95
