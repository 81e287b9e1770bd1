"""Each algorithm learns with its default hyperparameters. Catch is reduced in size to save time."""

import pandas as pd
import pytest
from support import train_run

# Five columns: a random policy scores -0.6.
SMALL_CATCH = "env=catch +env.options={cells:5,cell_pixels:9} env.frame_size=45 eval.episodes=100 trainer.cores=1"


pytestmark = pytest.mark.integration


def train_and_get_score(directory, *overrides):
    return train_run(directory, *overrides).read_result()["eval"]["mean"]


def test_a3c_learns_catch_with_dam_in_two_processes(tmp_path):
    run = train_run(tmp_path, SMALL_CATCH, "attention=dam algo.workers=2 total_steps=35000")
    # Workers race, so the last weights vary from run to run; reaching 0.8 takes about 20,000 steps.
    assert pd.read_csv(run.episodes_file).score.rolling(200).mean().max() > 0.8
    assert run.read_result()["eval"]["mean"] > 0 and run.read_result()["worker_restarts"] == 0
    metrics = pd.read_csv(run.metrics_file).dropna(axis="columns", how="all")
    logged = "loss policy_loss value_loss policy_entropy explained_variance gradient_norm attention_entropy"
    assert {*logged.split(), "steps_per_second", "score"} <= set(metrics)
    assert metrics.policy_entropy.iloc[-1] < metrics.policy_entropy.iloc[0] == pytest.approx(1.0986, abs=0.02)


def test_eight_workers_learn_catch(tmp_path):
    run = train_run(tmp_path, SMALL_CATCH, "attention=dam algo.workers=8 total_steps=60000")
    assert pd.read_csv(run.episodes_file).score.rolling(200).mean().max() > 0.8
    assert pd.read_csv(run.metrics_file).staleness.mean() > 2  # up to 7, if all workers are always busy


@pytest.mark.parametrize(
    "overrides",
    [
        "algo=a2c attention=ff total_steps=12000",
        "algo=a2c attention=branch total_steps=20000",
        "algo=a2c attention=mask total_steps=20000",
        "algo=ppo attention=dam total_steps=8000",
        "algo=dqn attention=dam total_steps=4500",
        "algo=pqn attention=dam total_steps=26000",
    ],
)
def test_each_algorithm_learns_catch(tmp_path, overrides):
    assert train_and_get_score(tmp_path, SMALL_CATCH, overrides) > 0.6


def test_dqn_learns_cartpole(tmp_path):
    assert train_and_get_score(tmp_path, "env=gym algo=dqn algo.workers=0 total_steps=20000 eval.episodes=10") > 150


def test_ppo_learns_multi_discrete_actions(tmp_path):
    overrides = "env=gym env.id=space_envs:MatchTargets-v0 algo=ppo total_steps=30000 eval.episodes=30"
    assert train_and_get_score(tmp_path, overrides) > 8


def test_ppo_learns_continuous_actions(tmp_path):
    overrides = "env=gym env.id=Pendulum-v1 algo=ppo total_steps=80000 eval.episodes=10"
    assert train_and_get_score(tmp_path, overrides) > -800  # a random policy scores -1,200


def test_pqn_learns_cartpole(tmp_path):
    # Its last weights vary widely, so this checks the best training score. A random policy scores 22.
    run = train_run(tmp_path, "env=gym algo=pqn")
    assert pd.read_csv(run.episodes_file).score.rolling(30).mean().max() > 150


@pytest.mark.parametrize(("model", "low", "high"), [("lstm", 0.9, 1), ("conv1d_lstm", 0.9, 1), ("mlp", -0.2, 0.2)])
def test_only_a_recurrent_core_solves_recall(tmp_path, model, low, high):
    assert (
        low
        <= train_and_get_score(tmp_path, f"env=recall algo=a2c model={model} total_steps=30000 eval.episodes=400")
        <= high
    )


def test_chang2022_records_both_returns_reached_flag_and_mean_q(tmp_path):
    run = train_run(tmp_path, "experiment=chang2022 total_steps=400 algo.learning_starts=390")
    episodes = pd.read_csv(run.episodes_file)
    assert episodes[["length", "true_return", "reached_flag"]].values.tolist() == [[200, -200, 0]] * 2
    assert (episodes.score > 0).all() and episodes.mean_q.notna().all()
    assert set(run.read_result()["eval"]["means"]) == {"true_return", "reached_flag", "mean_q"}
    assert run.read_result()["updates"] == 12  # from step 389, as the first episode also stored its final observation
