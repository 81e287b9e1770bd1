"""A loss that a user's encoder or attention adds."""

import pytest
import torch
from support import build_config

from attnrl.envs.probe import probe_env
from attnrl.networks import Attended, Attention, VectorEncoder

OVERRIDES_BY_ALGO = {
    "a2c": "algo=a2c",
    "a3c": "algo=a3c algo.workers=0",
    "ppo": "algo=ppo algo.epochs=1 algo.minibatches=1",
    "pqn": "algo=pqn algo.epochs=1 algo.minibatches=1 optimizer.warmup_steps=0",
    "dqn": "algo=dqn algo.workers=0 algo.learning_starts=0 algo.steps_per_update=160 algo.burn_in=2",
}
ROLLOUT_STEPS = 40


class PenalizedEncoder(VectorEncoder):
    """Only the auxiliary loss depends on `offset`, with a gradient of 2 offset."""

    def __init__(self, shape):
        super().__init__(shape)
        self.offset = torch.nn.Parameter(torch.tensor(3.0))

    def forward(self, x):
        self.add_loss("encoder_offset", self.offset.square().expand(len(x)))
        return x


class PenalizedAttention(Attention):
    needs_image = False
    uses_hidden = False

    def __init__(self, shape, hidden_size):
        super().__init__(shape, hidden_size)
        self.offset = torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, features, hidden, maps):
        self.add_loss("attention_offset", self.offset.square())
        return Attended(features)


@pytest.mark.parametrize("model", ["mlp", "lstm"])
@pytest.mark.parametrize("algorithm", OVERRIDES_BY_ALGO)
def test_an_auxiliary_loss_is_logged_and_has_the_same_weight_per_step_under_every_algorithm(algorithm, model):
    cfg = build_config(
        f"env=recall model={model} attention=none algo.envs_per_worker=4 algo.rollout_steps={ROLLOUT_STEPS}",
        f"model._target_={__name__}.PenalizedEncoder attention._target_={__name__}.PenalizedAttention",
        "optimizer._target_=torch.optim.SGD optimizer.lr=1e-3 algo.max_grad_norm=null",
        OVERRIDES_BY_ALGO[algorithm],
    )
    module = cfg.algo.create_module(cfg, probe_env(cfg.env).spec)
    module.start_workers()
    (metrics,) = [metrics for metrics in module.pool.worker(0).metrics if "loss" in metrics]
    assert (metrics["loss_encoder_offset"], metrics["loss_attention_offset"]) == (9, 4)
    factor = 1 - 2e-3 * (ROLLOUT_STEPS if algorithm in ("a2c", "a3c") else 1)  # their loss is a sum over time
    offsets = module.network.encoder.offset.item(), module.network.attention.offset.item()
    assert offsets == pytest.approx((3 * factor, 2 * factor))
    assert not module.pool.worker.network.encoder.pending_losses
