"""Any PyTorch optimizer on the flat parameters, and the learning rate schedules."""

import copy
from functools import partial

import pytest
import torch
from lifecycle import wait_until
from support import build_config, create_network
from torch import nn, optim
from torch.testing import assert_close

from attnrl.algorithms.a2c.workers import RecurrentWorker
from attnrl.algorithms.common.muon import Muon, orthogonalize
from attnrl.algorithms.common.optimizer import SharedParameters, validate_optimizer
from attnrl.algorithms.common.parameters import split_like
from attnrl.algorithms.common.schedules import get_learning_rate
from attnrl.algorithms.common.worker import WorkerContext
from attnrl.config.schema import OptimizerConfig
from attnrl.envs.probe import probe_env
from attnrl.errors import UserError
from attnrl.runtime.pools import InlinePool, ProcessPool

LR = 0.01
EPS = 1e-6
BETAS = (0.8, 0.9)
ADAM_ARGUMENTS = {"eps": EPS, "betas": BETAS, "weight_decay": 0.1}
# For each class, the arguments that are equivalent to the result of `create_config`.
REFERENCE_ARGUMENTS = {
    "Adadelta": {"eps": EPS, "weight_decay": 0.1},
    "Adafactor": {"weight_decay": 0.1},
    "Adagrad": {"eps": EPS, "weight_decay": 0.1},
    "Adam": ADAM_ARGUMENTS,
    "Adamax": ADAM_ARGUMENTS,
    "AdamW": ADAM_ARGUMENTS,
    "ASGD": {"weight_decay": 0.1},
    "Muon": {"weight_decay": 0.1},
    "NAdam": ADAM_ARGUMENTS,
    "RAdam": ADAM_ARGUMENTS,
    "RMSprop": {"eps": EPS, "alpha": 0.99, "weight_decay": 0.1},
    "Rprop": {},
    "SGD": {"weight_decay": 0.1, "momentum": 0.9},
}


def create_config(name, **options):
    return OptimizerConfig(
        name="adam",
        _target_=f"torch.optim.{name}",
        options=options,
        lr=LR,
        eps=EPS,
        betas=list(BETAS),
        weight_decay=0.1,
    )


@pytest.mark.parametrize("name", REFERENCE_ARGUMENTS)
def test_each_optimizer_matches_pytorch_also_across_a_resume(name):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
    reference = copy.deepcopy(network)
    weights, biases = [layer.weight for layer in reference], [layer.bias for layer in reference]
    create_optimizer = partial(getattr(optim, name), lr=LR, **REFERENCE_ARGUMENTS[name])
    optimizers = (
        [create_optimizer(weights + biases)]
        if name != "Muon"
        else [create_optimizer(weights), optim.AdamW(biases, LR, **ADAM_ARGUMENTS)]
    )
    cfg = create_config(name, **({"momentum": 0.9} if name == "SGD" else {}))
    shared = SharedParameters(network, cfg, 1)
    for step_index in range(8):
        if step_index == 4:
            state = shared.get_optimizer_state()
            shared = SharedParameters(network, cfg, 1)
            shared.load_optimizer_state(state)
        for parameter in reference.parameters():
            parameter.grad = torch.randn_like(parameter)
        shared.apply_gradient(torch.cat([parameter.grad.flatten() for parameter in reference.parameters()]), LR, 0)
        for optimizer in optimizers:
            optimizer.step()
    assert_close(network.state_dict(), reference.state_dict())


@pytest.mark.parametrize("shape", [(8, 40), (40, 8), (1, 5)])
def test_orthogonalize_equalizes_the_singular_values_and_keeps_the_singular_vectors(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = left.T @ orthogonalize(left * torch.logspace(0, -2, min(shape)) @ right) @ right.T
    assert_close(result, result.diag().diag(), atol=1e-4, rtol=0)
    assert result.diag().min() > 0.68 and result.diag().max() < 1.21
    assert not orthogonalize(torch.zeros(shape)).any()


def test_muon_follows_pytorch_on_the_encoders_kernels_and_adam_elsewhere_also_across_a_resume():
    cfg = build_config("env=catch attention=branch optimizer=muon optimizer.weight_decay=0.1 optimizer.muon_scale=0.2")
    network = create_network(cfg)
    for layer in network.encoder.layers[::2]:
        layer.weight.data *= 0.5  # below the limit of the norm
    initial = copy.deepcopy(dict(network.named_parameters()))
    kernel_names = [name for name, value in initial.items() if name.startswith("encoder.") and value.ndim == 4]
    reference = {
        name: (value.flatten(1) if name in kernel_names else value).detach().clone() for name, value in initial.items()
    }
    kernels = [reference[name] for name in kernel_names]
    others = [value for name, value in reference.items() if name not in kernel_names]
    optimizers = (
        optim.Muon(kernels, LR, weight_decay=0.1, momentum=0.5, nesterov=False, adjust_lr_fn="match_rms_adamw"),
        optim.AdamW(others, LR, tuple(cfg.optimizer.betas), cfg.optimizer.eps, weight_decay=0.1),
    )
    state = None
    for _ in range(3):
        shared = SharedParameters(network, cfg.optimizer, 1)
        if state:
            shared.load_optimizer_state(state)
        gradient = torch.randn_like(shared.parameters)
        for value, view in zip(reference.values(), split_like(gradient, initial.values()), strict=True):
            value.grad = view.reshape(value.shape).clone()
        shared.apply_gradient(gradient, LR, 0)
        state = shared.get_optimizer_state()
        for optimizer in optimizers:
            optimizer.step()
    for name, parameter in network.named_parameters():
        expected_step = reference[name].reshape(parameter.shape) - initial[name]
        tolerance = 0.05 if name in kernel_names else 1e-4  # PyTorch orthogonalizes in bf16
        assert (parameter - initial[name] - expected_step).norm() < tolerance * expected_step.norm()


@pytest.mark.parametrize(("initial_norm", "expected_norm"), [(1, 4), (4, 4), (9, 9)])
def test_muon_limits_the_norm_without_shrinking_larger_weights(initial_norm, expected_norm):
    matrix = torch.full((8, 50), initial_norm / 20)
    optimizer = Muon([matrix], lr=0.1, scale=1, momentum=0.5, weight_decay=0)
    matrix.grad = -torch.eye(8, 50)
    for _ in range(20):
        optimizer.step()
    assert matrix.norm().item() == pytest.approx(expected_norm, rel=1e-4)


@pytest.mark.parametrize(
    ("overrides", "expected_name"),
    [
        ("env.id=Pong", "muon"),
        ("env.id=Pong algo=dqn", "adam"),
        ("env=catch", "adam"),
        ("experiment=ling2020 optimizer=rmsprop", "rmsprop"),
        *((f"experiment={name}", "adam") for name in ("pong", "ling2020", "fukui")),
        *((f"experiment=study_{name}", "adam") for name in ("ablation", "ling2020", "fukui")),
    ],
)
def test_muon_is_the_actor_critics_default_on_atari_except_in_the_published_experiments(overrides, expected_name):
    assert build_config(overrides).optimizer.name == expected_name


class AnchoredSGD(optim.SGD):
    """Stores the initial weights, as L2-Init and Lookahead do."""

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter].setdefault("anchor", parameter.clone())
        super().step()


def test_an_optimizer_that_copies_the_weights_gets_the_initial_ones():
    cfg = build_config(f"env=recall optimizer._target_={__name__}.AnchoredSGD")
    module = cfg.algo.create_module(cfg, probe_env(cfg.env).spec)
    module.initialize_network()
    module.on_new_run(None)
    assert_close(
        module.shared_parameters.get_optimizer_state()["moments"]["anchor"], dict(module.network.named_parameters())
    )


def test_reference_arguments_cover_every_optimizer_of_pytorch():
    classes = {
        name for name, value in vars(optim).items() if isinstance(value, type) and issubclass(value, optim.Optimizer)
    }
    assert classes - REFERENCE_ARGUMENTS.keys() == {"Optimizer", "LBFGS", "SparseAdam"}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("LBFGS", {}, "LBFGS cannot take a step"),
        ("SparseAdam", {}, "SparseAdam cannot take a step"),
        ("SGD", {"momentun": 0.9}, "momentun"),
        ("SGD", {"lr": 1}, r"Set optimizer\.lr"),
        ("Sgd", {}, "cannot be imported"),
    ],
)
def test_an_unusable_optimizer_is_rejected(name, options, message):
    with pytest.raises(UserError, match=message):
        validate_optimizer(create_config(name, **options))


@pytest.mark.integration
@pytest.mark.parametrize(
    "overrides",
    [
        "optimizer=muon",
        "optimizer._target_=torch.optim.Muon",
        "optimizer._target_=torch.optim.NAdam model.freeze_encoder=true",
    ],
)
def test_a_worker_process_updates_the_shared_optimizer_state(overrides):
    cfg = build_config("env=catch attention=ff model.dense_size=8 algo.rollout_steps=3", overrides)
    results = []
    for create_pool in (InlinePool, lambda factory: ProcessPool(factory, 1, 120)):
        shared = SharedParameters(create_network(cfg), cfg.optimizer, 1)
        shared.share_memory()
        context = WorkerContext(cfg=cfg, shared_parameters=shared, env_count=2)
        pool = create_pool(lambda _, context=context: partial(RecurrentWorker, context))
        try:
            wait_until(lambda pool=pool: pool.collect_results(0.1) or pool.is_ready)
            for _ in range(3):
                pool.submit_task(0)
                wait_until(lambda pool=pool: pool.collect_results(0.1))
        finally:
            pool.close()
        results.append((shared.parameters, shared.get_optimizer_state()))
    assert_close(*results, rtol=0, atol=0)
    assert all(tensor.any() for tensors in results[1][1]["moments"].values() for tensor in tensors.values())


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("linear", [0, 0.85 / 2, 0.7, 0.25, 0.25]),
        ("cosine", [0, 0.92838 / 2, 0.74088, 0.25, 0.25]),
        ("exponential", [0, 0.25**0.2 / 2, 0.25**0.4, 0.25, 0.25]),
        ("constant", [0, 0.5, 1, 1, 1]),
    ],
)
def test_each_schedule_warms_up_and_decays(schedule, expected):
    cfg = OptimizerConfig(lr=1, schedule=schedule, warmup_steps=40, decay_steps=100, final_lr_share=0.25)
    assert [get_learning_rate(cfg, steps) for steps in (0, 20, 40, 100, 999)] == pytest.approx(expected, abs=1e-5)
