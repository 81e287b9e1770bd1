"""PQN's targets against a plain reference."""

import pytest
import torch
from support import build_config

from attnrl.envs.probe import probe_env


@pytest.mark.parametrize("model", ["mlp", "lstm"])
def test_the_targets_are_q_lambda_returns(model):
    cfg = build_config(
        f"algo=pqn env=recall model={model} algo.envs_per_worker=2 algo.minibatches=1 algo.rollout_steps=8"
    )
    module = cfg.algo.create_module(cfg, probe_env(cfg.env).spec)
    module.start_workers()
    worker = module.pool.worker
    worker.learner.pull_parameters()
    with torch.no_grad():
        (rollout,), targets = worker.collect_targets(0)
        collector = worker.collectors[0]
        last_q_values = collector.action_selector.compute_output(collector.envs.observations).logits
    max_q_values = torch.cat([rollout.logits, last_q_values]).amax(-1)
    for env_index in range(2):
        expected = max_q_values[-1, env_index].item()
        for t, step in reversed(list(enumerate(rollout.steps))):
            bootstrap = 0.35 * max_q_values[t + 1, env_index].item() + 0.65 * expected
            expected = step.reward[env_index] + (0 if step.terminated[env_index] else 0.99 * bootstrap)
            assert targets["returns"][t, env_index].item() == pytest.approx(expected, abs=1e-5)
    assert any(step.terminated.any() for step in rollout.steps)
