"""Every observation kind × action kind × algorithm either trains or is rejected before the start."""

import math
from functools import cache
from itertools import count, product

import pytest
from space_envs import ACTION_SPACES, OBSERVATION_SPACES
from support import compose_settings

from attnrl.config.algorithm import get_builtin_algorithms
from attnrl.envs.probe import probe_env
from attnrl.errors import UserError
from attnrl.inference.evaluation import evaluate_network
from attnrl.training.resolution import resolve_config
from attnrl.training.validation import validate_config

TINY_OVERRIDES = (
    "env=gym env.id=space_envs:Spaces-v0 trainer=cpu trainer.cores=1 algo.workers=0 algo.envs_per_worker=2 "
    "algo.rollout_steps=6 algo.reward_scale=1 model.hidden_size=8 model.dense_size=8 eval.episodes=2"
)
TINY_OVERRIDES_BY_ALGO = {
    "dqn": "algo.learning_starts=0 algo.batch_size=4 algo.sequences=2 algo.sequence_length=4 algo.burn_in=1 "
    "algo.replay_size=400 algo.epsilon_start=0.5",
    "ppo": "algo.epochs=1 algo.minibatches=2",
    "pqn": "algo.epochs=1 algo.minibatches=2 algo.epsilon_start=0.5",
}

pytestmark = pytest.mark.integration


@cache
def compose_cached_settings(algo, overrides):
    return compose_settings(f"algo={algo}", TINY_OVERRIDES, TINY_OVERRIDES_BY_ALGO.get(algo, ""), overrides)


def build_validated_config(algo, overrides="", **options):
    settings = compose_cached_settings(algo, overrides)
    frame_size = 36 if "image" in options["observation"] else None
    cfg = resolve_config(settings | {"env": settings["env"] | {"options": options, "frame_size": frame_size}})
    validate_config(cfg)
    return cfg


def assert_trains(cfg):
    """The env itself raises for an invalid action."""
    module = cfg.algo.create_module(cfg, probe_env(cfg.env).spec)
    module.start_workers()
    metrics = []
    env_steps = count(0, module.rollout_size)
    while sum("skipped_updates" in row for row in metrics) < 3:
        metrics += module.pool.worker(next(env_steps)).metrics
    assert not any(row.get("skipped_updates") for row in metrics), cfg.env.options
    assert max(abs(row.get("loss", 0)) for row in metrics) < 1e3, cfg.env.options  # no masked logit enters the loss
    moments = module.shared_parameters.get_optimizer_state()["moments"]["exp_avg"]
    assert moments and all(moment.any() for name, moment in moments.items() if name.startswith(("head.a", "encoder")))
    assert math.isfinite(evaluate_network(module.network, cfg)["mean"])
    module.stop_workers()


@pytest.mark.parametrize(("algo", "action"), list(product(get_builtin_algorithms(), ACTION_SPACES)))
def test_each_pair_of_spaces_trains_or_is_rejected(algo, action):
    for observation in OBSERVATION_SPACES:
        message = None
        if observation == "sequence":
            message = "mission is a Sequence"
        elif action == "dict":
            message = "action space is a Dict"
        elif algo in ("dqn", "pqn") and action != "discrete":
            message = f"algo={algo} needs Discrete actions"
        if message:
            with pytest.raises(UserError, match=message):
                build_validated_config(algo, observation=observation, action=action)
        else:
            assert_trains(build_validated_config(algo, observation=observation, action=action))


@pytest.mark.parametrize("algo", get_builtin_algorithms())
def test_a_masked_action_is_never_taken(algo):
    actions = ["discrete"] if algo in ("dqn", "pqn") else ["discrete", "multi_discrete", "multi_binary"]
    for action, mask in product(actions, ["observation", "info", "method"]):
        assert_trains(build_validated_config(algo, observation="vector", action=action, mask=mask))
    for overrides in ("attention=ff", "attention=dam precision=bf16"):
        assert_trains(build_validated_config(algo, overrides, observation="image_and_vector", mask="observation"))
