"""Every algorithm × attention × model either trains or raises a validation error that names the cause."""

import math
from functools import cache
from itertools import count, product

import pytest
from support import compose_settings

from attnrl.config.algorithm import get_builtin_algorithms
from attnrl.envs.probe import probe_env
from attnrl.errors import UserError
from attnrl.training.resolution import read_group_option, resolve_config
from attnrl.training.validation import validate_config

ATTENTIONS = ["ff", "none", "uniform", "vam", "fam", "dam", "branch", "mask"]
IMAGE_MODELS = ["nature", "dam_cnn", "branch_cnn"]
VECTOR_MODELS = ["mlp", "lstm", "conv1d_lstm"]
TINY_OVERRIDES = (
    "trainer.cores=1 algo.workers=0 algo.envs_per_worker=4 algo.rollout_steps=3 model.hidden_size=8 model.dense_size=8"
)
TINY_OVERRIDES_BY_ALGO = {
    "dqn": "algo.learning_starts=0 algo.batch_size=4 algo.sequences=2 algo.sequence_length=4 algo.burn_in=1 "
    "algo.replay_size=400",
    "ppo": "algo.epochs=1 algo.minibatches=2",
    "pqn": "algo.epochs=1 algo.minibatches=2",
}

pytestmark = pytest.mark.integration


def build_validated_config(algo, attention, model, env):
    """Composition takes longer than training here, so the attention option is merged into cached settings."""
    settings = compose_cached_settings(algo, model, env)
    cfg = resolve_config(settings | {"attention": settings["attention"] | read_group_option("attention", attention)})
    validate_config(cfg)
    return cfg


@cache
def compose_cached_settings(algo, model, env):
    overrides = f"trainer=cpu algo={algo} model={model} env={env} env.frame_size=44"
    return compose_settings(overrides, TINY_OVERRIDES, TINY_OVERRIDES_BY_ALGO.get(algo, ""))


@pytest.mark.parametrize(("algo", "model"), list(product(get_builtin_algorithms(), IMAGE_MODELS + VECTOR_MODELS)))
def test_every_attention_trains_all_parameters_or_is_rejected(algo, model):
    env, other_env = ("catch", "recall") if model in IMAGE_MODELS else ("recall", "catch")
    for attention in ATTENTIONS:
        with pytest.raises(UserError, match="this model takes"):
            build_validated_config(algo, attention, model, other_env)
        if model in VECTOR_MODELS and attention not in ("ff", "none"):
            with pytest.raises(UserError, match=f"attention={attention} attends over a feature map"):
                build_validated_config(algo, attention, model, env)
            continue
        cfg = build_validated_config(algo, attention, model, env)
        module = cfg.algo.create_module(cfg, probe_env(cfg.env).spec)
        module.start_workers()
        metrics = []
        env_steps = count(0, module.rollout_size)
        while module.shared_parameters.update_count < 2:
            metrics += module.pool.worker(next(env_steps)).metrics
        assert all(math.isfinite(row["loss"]) for row in metrics if "loss" in row), attention
        moments = module.shared_parameters.get_optimizer_state()["moments"]["exp_avg"]
        assert not [name for name, moment in moments.items() if not moment.any()], attention
        assert (module.network.core.state_size > 0) == (model != "mlp" if env == "recall" else attention != "ff")
