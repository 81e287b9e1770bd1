"""Gradient updates of the shared parameters, inline and in worker processes."""

import copy
from functools import partial

import pytest
import torch
from support import build_config, create_network, create_shared_parameters, create_worker, train_run
from torch.testing import assert_close

from attnrl.algorithms.a2c.workers import FeedForwardWorker, RecurrentWorker, TwoPassWorker
from attnrl.algorithms.common.optimizer import SharedParameters
from attnrl.algorithms.common.replicas import Learner
from attnrl.algorithms.common.schedules import get_learning_rate, get_staleness_factor
from attnrl.algorithms.common.worker import WorkerContext
from attnrl.algorithms.ppo.worker import PPOWorker
from attnrl.envs.probe import probe_env
from attnrl.runtime.pools import InlinePool, ProcessPool
from attnrl.storage import checkpoints

TORCH_OPTIMIZERS = {
    "adam": partial(torch.optim.Adam, betas=(0.9, 0.999)),
    "adamw": partial(torch.optim.AdamW, betas=(0.9, 0.999), weight_decay=0.01),
    "rmsprop": torch.optim.RMSprop,
}


@pytest.mark.parametrize("optimizer", TORCH_OPTIMIZERS)
def test_the_flat_update_equals_a_pytorch_update_with_clipping(optimizer):
    cfg = build_config(f"env=catch optimizer={optimizer} precision=fp32 algo.max_grad_norm=0.5")
    network = create_network(cfg)
    reference = copy.deepcopy(network)
    reference_optimizer = TORCH_OPTIMIZERS[optimizer](reference.parameters(), cfg.optimizer.lr, eps=cfg.optimizer.eps)
    learner = Learner(cfg, probe_env(cfg.env).spec, SharedParameters(network, cfg.optimizer, 1))

    def compute_loss(network, observations):
        output = network(observations, network.get_initial_state(2), torch.zeros(3, 2).bool())
        return output.logits.sin().sum() + output.value.square().sum()

    for observations in torch.rand(3, 3, 2, 1, 60, 60) * 255:
        learner.pull_parameters()
        metrics = learner.apply_gradient(learner.compute_gradient(compute_loss(learner.network, observations), {}), 0)
        reference_optimizer.zero_grad()
        compute_loss(reference, observations).backward()
        norm = torch.nn.utils.clip_grad_norm_(reference.parameters(), 0.5).item()
        assert metrics["gradient_norm"] == pytest.approx(norm, 1e-3) and norm > 0.5
        reference_optimizer.step()
    assert_close(network.state_dict(), reference.state_dict())


def get_first_moment(shared_parameters):
    moments = shared_parameters.get_optimizer_state()["moments"]["exp_avg"]
    return torch.cat([moment.flatten() for moment in moments.values()])


def run_updates(cfg, shared_parameters, process_count, updates_per_worker):
    def create_worker_factory(index):
        context = WorkerContext(
            cfg=cfg, shared_parameters=shared_parameters, env_count=2, worker_index=index, launch_index=index
        )
        return partial(RecurrentWorker, context)

    shared_parameters.share_memory()
    pool = (
        ProcessPool(create_worker_factory, process_count, 120) if process_count else InlinePool(create_worker_factory)
    )
    try:
        while not pool.is_ready:
            pool.collect_results(1)
        for _ in range(updates_per_worker):
            for _ in range(max(process_count, 1)):
                pool.submit_task(0)
            while pool.pending_count:
                pool.collect_results(1)
    finally:
        pool.close()
    return shared_parameters


@pytest.mark.integration
@pytest.mark.parametrize("optimizer", TORCH_OPTIMIZERS)
def test_updates_in_a_worker_process_equal_inline_updates(optimizer):
    cfg = build_config(f"env=catch optimizer={optimizer}")
    expected = run_updates(cfg, create_shared_parameters(cfg), process_count=0, updates_per_worker=3)
    actual = run_updates(cfg, create_shared_parameters(cfg), process_count=1, updates_per_worker=3)
    assert_close(actual.parameters, expected.parameters, rtol=0, atol=0)
    assert_close(actual.get_optimizer_state(), expected.get_optimizer_state(), rtol=0, atol=0)
    assert not torch.equal(expected.parameters, create_shared_parameters(cfg).parameters)


@pytest.mark.integration
def test_the_adam_step_count_is_shared_also_after_a_resume():
    cfg = build_config("env=recall")
    original = run_updates(cfg, create_shared_parameters(cfg, worker_count=2), process_count=2, updates_per_worker=5)
    assert original.update_counts.tolist() == [5, 5]
    resumed = create_shared_parameters(cfg, worker_count=2)
    resumed.load_optimizer_state(original.get_optimizer_state())
    assert_close(resumed.get_optimizer_state(), original.get_optimizer_state())
    assert run_updates(cfg, resumed, process_count=2, updates_per_worker=5).update_count == 20
    assert not torch.equal(get_first_moment(resumed), get_first_moment(original))
    resumed.apply_gradient(torch.zeros_like(resumed.parameters), 0, 0)
    assert [state["step"] for state in resumed.optimizers[0].state.values()] == [21]


@pytest.mark.integration
@pytest.mark.parametrize(
    "overrides",
    ["algo=a2c env=catch total_steps=640", "algo=ppo env=gym total_steps=1500", "algo=pqn env=gym total_steps=3000"],
)
def test_a_single_process_run_is_bitwise_reproducible_from_its_seed(tmp_path, overrides):
    runs = [
        train_run(tmp_path / str(index), overrides, f"seed={seed} algo.workers=1")
        for index, seed in enumerate([1, 1, 2])
    ]
    weights, same_seed, other_seed = (checkpoints.load_last_checkpoint(run)["network"] for run in runs)
    assert_close(same_seed, weights, rtol=0, atol=0)
    assert not any(torch.equal(other_seed[name], weights[name]) for name in weights if name.endswith("weight"))
    assert runs[0].read_result()["eval"] == runs[1].read_result()["eval"]


@pytest.mark.parametrize("overrides", ["env=catch precision=fp32", "env=gym", "env=recall model=conv1d_lstm"])
def test_the_first_ppo_update_of_a_rollout_starts_at_the_behavior_policy(overrides):
    cfg = build_config("algo=ppo algo.epochs=1 algo.minibatches=1 algo.clip_range=1e-4 algo.rollout_steps=7", overrides)
    worker = create_worker(PPOWorker, cfg, env_count=4)
    assert [worker(0).metrics[0]["clipped_share"] for _ in range(3)] == [0, 0, 0]


@pytest.mark.parametrize(
    ("overrides", "worker_class"),
    [
        ("env=catch attention=ff", FeedForwardWorker),
        ("env=gym +env.options.max_episode_steps=9", FeedForwardWorker),
        ("env=recall model=transformer", FeedForwardWorker),
        ("env=catch attention=dam", TwoPassWorker),
        ("env=recall model=conv1d_lstm", TwoPassWorker),
    ],
)
def test_all_actor_critic_workers_make_the_same_updates(overrides, worker_class):
    cfg = build_config("precision=fp32", overrides)

    def compute_first_moment(worker_class):
        worker = create_worker(worker_class, cfg, env_count=3)
        for _ in range(3):
            worker(0)
        return get_first_moment(worker.context.shared_parameters)

    expected = compute_first_moment(RecurrentWorker)
    assert_close(compute_first_moment(worker_class), expected, atol=1e-4, rtol=1e-3)
    assert expected.abs().max() > 0.01


@pytest.mark.parametrize(("correction", "factor"), [("true", 0.5), ("false", 1)])
def test_updates_during_a_rollout_count_as_staleness_and_scale_the_learning_rate(correction, factor, monkeypatch):
    cfg = build_config(
        f"env=recall algo.rollout_steps=7 algo.staleness_correction={correction} optimizer.decay_steps=null"
    )
    create_context = partial(WorkerContext, cfg=cfg, shared_parameters=create_shared_parameters(cfg, 2), env_count=2)
    worker, other_worker = (RecurrentWorker(create_context(worker_index=index, launch_index=index)) for index in (0, 1))
    envs = worker.collectors[0].envs
    monkeypatch.setattr(envs, "send", lambda actions, send=envs.send: (other_worker(0), send(actions)))
    metrics = worker(20_000).metrics[0]
    assert (metrics["staleness"], metrics["lr"]) == (7, factor * cfg.optimizer.lr)


@pytest.mark.parametrize(
    ("staleness", "env_steps", "expected"), [(0, 50_000, 1), (1, 10_000, 1), (7, 50_000, 0.5), (7, 5_000, 0.25)]
)
def test_the_staleness_factor_warms_up_and_decays_with_the_square_root_of_staleness(staleness, env_steps, expected):
    assert get_staleness_factor(staleness, env_steps) == pytest.approx(expected)


def test_the_learning_rate_decays_over_decay_steps():
    optimizer = build_config("optimizer.lr=1 optimizer.decay_steps=100 optimizer.final_lr_share=0.2").optimizer
    assert [get_learning_rate(optimizer, steps) for steps in (0, 50, 100, 999)] == pytest.approx([1, 0.6, 0.2, 0.2])
