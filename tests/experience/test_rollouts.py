"""Rollout collection, episode statistics and evaluation."""

import numpy as np
import pytest
import torch
from support import build_config, create_network

from attnrl.envs import StepResult, make_vector_env
from attnrl.experience.action_selection import ActionSelector
from attnrl.experience.collector import Rollout, RolloutCollector, collect_rollouts
from attnrl.experience.episode_statistics import EpisodeStatisticsTracker
from attnrl.experience.returns import compute_lambda_returns
from attnrl.inference.evaluation import evaluate_network

COUNTER_ENV_OVERRIDES = "env=gym env.id=toy_envs:Counter-v0"


@pytest.mark.parametrize("truncates", [True, False])
def test_a_time_limit_bootstraps_from_the_final_observation_and_a_termination_does_not(truncates):
    cfg = build_config(COUNTER_ENV_OVERRIDES, f"+env.options.truncates={truncates} model=lstm algo.rollout_steps=5")
    network = create_network(cfg)
    collector = RolloutCollector(
        make_vector_env(cfg.env, [4]), ActionSelector(network, 1, np.random.default_rng(0)), cfg.algo
    )
    rollout = collect_rollouts([collector])[0]
    returns = compute_lambda_returns(
        rollout.rewards, rollout.discounts, rollout.truncated, collector.compute_next_values(rollout), 1
    )

    episode_observations = torch.tensor([[[1.0, t, 4]] for t in range(4)])
    final_value = (
        network(episode_observations, network.get_initial_state(1), torch.zeros(4, 1).bool()).value[3, 0].item()
    )
    assert abs(final_value) > 1e-3
    assert returns[2, 0] == pytest.approx(1 + 0.99 * final_value if truncates else 1)
    assert np.array(rollout.episode_start)[:, 0].tolist() == [True, False, False, True, False]


def create_steps_of_three_lives():
    false_array = np.array([False])
    return [
        StepResult(np.array([7]), np.array([is_last]), false_array, np.array([not is_last]), {}, {})
        for is_last in (False, False, True)
    ]


def test_three_lives_of_seven_points_are_one_episode_with_score_21():
    tracker = EpisodeStatisticsTracker(1)
    assert [tracker.record_step(step) for step in create_steps_of_three_lives()] == [
        [],
        [],
        [{"score": 21, "length": 3}],
    ]


def test_rewards_are_clipped_and_each_lost_life_ends_the_return():
    rollout = Rollout(build_config().algo, steps=create_steps_of_three_lives())
    assert (rollout.rewards.tolist(), rollout.discounts.tolist()) == ([[1]] * 3, [[0]] * 3)
    unclipped_rollout = Rollout(
        build_config("algo.reward_scale=1 algo.clip_rewards=false algo.life_loss_ends_return=false").algo,
        steps=create_steps_of_three_lives(),
    )
    assert unclipped_rollout.rewards.tolist() == [[7]] * 3 and unclipped_rollout.discounts[:, 0] == pytest.approx(
        [0.99, 0.99, 0]
    )


def test_rewards_are_not_clipped_outside_atari():
    assert not build_config("env=gym").algo.clip_rewards


def test_mean_q_is_the_mean_over_the_episode():
    tracker = EpisodeStatisticsTracker(1)
    episodes_by_step = [
        tracker.record_step(step, np.array([q]))
        for step, q in zip(create_steps_of_three_lives(), (1, 2, 6), strict=True)
    ]
    assert episodes_by_step[-1][0]["mean_q"] == 3


def test_evaluation_counts_short_and_long_episodes_equally_often():
    cfg = build_config("env=gym env.id=toy_envs:ShortOrLong-v0 eval.episodes=40")
    evaluation = evaluate_network(create_network(cfg), cfg, 2)
    assert sorted(evaluation["scores"]) == [1] * 20 + [100] * 20
    assert (evaluation["mean"], evaluation["std"], evaluation["max"]) == (50.5, 49.5, 100)


@pytest.mark.parametrize("limit", ["eval.max_steps=150", "env.max_frames=600"])
def test_a_noop_policy_on_breakout_is_truncated(limit):
    cfg = build_config("env.id=Breakout attention=uniform eval.episodes=1", limit)
    network = create_network(cfg)
    network.head.actions.layer.bias.data[0] = 100
    evaluation = evaluate_network(network, cfg)
    assert evaluation["cut_short"] == [True] and 140 < evaluation["lengths"][0] <= 150


def test_the_env_is_reset_after_a_truncation():
    cfg = build_config(COUNTER_ENV_OVERRIDES, "+env.options.length=9 eval.max_steps=5 eval.episodes=25")
    evaluation = evaluate_network(create_network(cfg), cfg)
    assert evaluation["scores"] == [5] * 25 and all(evaluation["cut_short"])


def test_the_ling2020_protocol_evaluates_rounds_of_steps():
    cfg = build_config("env=gym env.id=toy_envs:ShortOrLong-v0 eval.round_steps=350 eval.rounds=3 eval.std_last=2")
    evaluation = evaluate_network(create_network(cfg), cfg)
    assert evaluation["scores"] == [100, 1] * 9 and evaluation["std"] == 49.5


def test_evaluation_uses_only_evaluation_seeds_and_is_deterministic():
    cfg = build_config(COUNTER_ENV_OVERRIDES)
    seeds = set()
    evaluate_network(
        create_network(cfg), cfg, intervene=lambda _, observations: seeds.update(observations[:, 2]) or observations
    )
    assert len(seeds) > 5 and all(seed % 2 for seed in seeds)
    cfg = build_config("env=gym")
    assert evaluate_network(create_network(cfg), cfg) == evaluate_network(create_network(cfg), cfg, 3)
