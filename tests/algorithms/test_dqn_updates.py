"""The update schedule, the targets and the target network of DQN."""

import numpy as np
import pytest
import torch
from support import build_config, train_run
from torch.testing import assert_close

from attnrl.algorithms.dqn.module import DQNModule
from attnrl.envs.probe import probe_env


def create_dqn_module(*overrides):
    cfg = build_config("algo=dqn trainer.cores=1 algo.workers=0 algo.learning_starts=0", *overrides)
    module = DQNModule(cfg, probe_env(cfg.env).spec)
    module.initialize_network()
    module.target_parameters.copy_from(module.shared_parameters)
    module.start_workers()
    return module


def fill_replay(worker, rollout_count):
    worker.pull_parameters()
    for _ in range(rollout_count):
        worker.collect_into_replay(epsilon=1)


@pytest.mark.parametrize(("steps_per_update", "update_count"), [(16, 60), (0.5, 1920), (7, 137), (100, 9)])
@pytest.mark.parametrize("rollout_size", [1, 10, 64])
def test_updates_and_target_syncs_do_not_depend_on_the_rollout_size(steps_per_update, update_count, rollout_size):
    algo = build_config(f"env=gym algo=dqn algo.steps_per_update={steps_per_update} algo.target_every_steps=200").algo
    sync_flags = [flag for steps in range(0, 960, rollout_size) for flag in algo.get_due_updates(steps, rollout_size)]
    assert (len(sync_flags), sum(sync_flags)) == (update_count, 4)


def test_a_target_sync_reaches_every_worker():
    module = create_dqn_module(
        "env=catch attention=ff precision=fp32 algo.steps_per_update=32 algo.target_every_steps=128"
    )
    worker, other_worker = module.pool.worker, module.prepare_worker(0)()

    @torch.no_grad()
    def compute_q_values(network):
        observations = torch.full((1, 1, 1, 60, 60), 99.0)
        return network(observations, network.get_initial_state(1), torch.ones(1, 1).bool()).logits

    initial_q_values = compute_q_values(module.network)
    worker(0)
    other_worker.pull_parameters()
    assert_close(compute_q_values(other_worker.target.network), initial_q_values)
    worker(64)  # its last update is at step 128
    other_worker.pull_parameters()
    assert_close(compute_q_values(other_worker.target.network), compute_q_values(module.network))
    assert not torch.allclose(compute_q_values(module.network), initial_q_values, atol=1e-3)


@pytest.mark.parametrize("double", [True, False])
@pytest.mark.parametrize("model", ["mlp", "lstm", "conv1d_lstm"])
def test_q_targets_equal_those_of_one_forward_pass_per_step(model, double):
    module = create_dqn_module(
        f"env=gym +env.options.max_episode_steps=12 model={model} algo.double={double} algo.batch_size=8"
    )
    worker = module.pool.worker
    parameters = module.shared_parameters.parameters
    fill_replay(worker, rollout_count=5)
    parameters += 0.1 * torch.randn_like(parameters)
    worker.pull_parameters()
    batch = worker.sampler.sample_batch()
    tensors = worker.to_tensors(batch)

    def unroll_network(network):
        state = tensors.get("state", network.get_initial_state(8))
        q_values = []
        for observations, episode_start in zip(tensors["observations"], tensors["episode_start"], strict=True):
            output = network(observations[None], state, episode_start[None])
            state = output.state
            q_values.append(output.logits[0].detach().numpy())
        return q_values[worker.sampler.window.burn_in :]

    online_q, target_q = unroll_network(worker.network), unroll_network(worker.target.network)
    q_values, targets = worker.compute_q_values_and_targets(tensors)
    for t, b in np.ndindex(batch.actions.shape):
        bootstrap_index = batch.bootstrap_indices[t, b]
        greedy_action = (online_q if double else target_q)[bootstrap_index][b].argmax()
        expected_target = batch.rewards[t, b] + batch.discounts[t, b] * target_q[bootstrap_index][b][greedy_action]
        assert q_values[t, b].item() == pytest.approx(online_q[t][b][batch.actions[t, b]], abs=1e-5)
        assert targets[t, b].item() == pytest.approx(expected_target, abs=1e-5)


def test_batch_norm_statistics_are_copied_to_the_target_and_acting_changes_none():
    module = create_dqn_module("env=gym model=conv1d_lstm model.batch_norm=true algo.target_every_steps=64")
    worker = module.pool.worker
    online, target = worker.network, worker.target.network

    def get_statistics(network):
        return {name: value.clone() for name, value in network.state_dict().items() if "running" in name}

    initial = get_statistics(module.network)
    fill_replay(worker, rollout_count=4)
    assert_close((get_statistics(online), get_statistics(module.network)), (initial, initial))
    worker(0)  # 64 steps: eight updates, then a target sync
    updated = get_statistics(module.network)
    assert not any(torch.equal(updated[name], initial[name]) for name in updated)
    fill_replay(worker, rollout_count=1)
    assert_close((get_statistics(target), get_statistics(online)), (updated, updated))
    assert not target.training and not online.training


@pytest.mark.integration
@pytest.mark.parametrize("worker_count", [0, 2])
def test_the_ratio_of_updates_to_steps_does_not_depend_on_the_worker_count(tmp_path, worker_count):
    overrides = "env=recall algo=dqn total_steps=3200 algo.learning_starts=640 algo.steps_per_update=16"
    update_count = train_run(tmp_path, overrides, f"algo.workers={worker_count}").read_result()["updates"]
    early_steps = (1 + 2 * worker_count) * 64  # the rollout that filled the replay buffer, and the pending ones
    assert (3200 - 640) / 16 <= update_count <= (3200 - 640 + early_steps) / 16
