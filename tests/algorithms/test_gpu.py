"""`trainer=gpu`, on a real GPU if there is one and on a mock if not."""

from functools import partial

import mock_gpu
import pytest
import torch
from lightning.pytorch.strategies import strategy
from support import build_config, compose_settings, create_network, create_worker, plan_run, train_run
from torch.testing import assert_close

from attnrl.algorithms.a2c.workers import TwoPassWorker
from attnrl.algorithms.common.parameters import split_like
from attnrl.config import topology
from attnrl.errors import UserError
from attnrl.networks import devices
from attnrl.networks.graphs import CudaGraphFunction
from attnrl.runtime import hardware
from attnrl.storage import checkpoints
from attnrl.training.resolution import resolve_config

SMALL_OVERRIDES = (
    "precision=fp32 algo.envs_per_worker=5 algo.rollout_steps=6 eval.max_steps=20 logger.picture_every_steps=null"
)
DQN = "algo=dqn algo.workers=2 algo.learning_starts=60 algo.steps_per_update=30 algo.target_every_steps=90"
PQN = "algo=pqn algo.epochs=1 algo.minibatches=2"
HAS_GPU = torch.cuda.is_available()


@pytest.fixture(autouse=True)
def mock_gpu_if_absent(monkeypatch):
    if not HAS_GPU:
        mock_gpu.install_mock_gpu(monkeypatch)


def load_weights(run):
    return checkpoints.load_last_checkpoint(run)["network"]


def test_a_graph_reads_current_inputs_and_weights_and_preserves_earlier_results():
    weight = torch.ones((), device=devices.GPU)
    captured_sizes = []

    def multiply_and_add(x, other):
        captured_sizes.append(len(x))
        return {"sum": weight * x + other["y"]}

    graph_function = CudaGraphFunction(multiply_and_add)
    results = []
    for size, value in [(2, 1.0), (2, 2.0), (3, 3.0), (2, 4.0)]:
        x = torch.full((size,), value, device=devices.GPU)
        results.append(graph_function(x, {"y": 10 * x}))
        weight += 1
    assert [result["sum"].tolist() for result in results] == [[11] * 2, [24] * 2, [39] * 3, [56] * 2]
    assert captured_sizes == [2] * 4 + [3] * 4


@pytest.mark.skipif(HAS_GPU, reason="a failed capture can leave CUDA unusable for the other tests")
def test_a_capture_error_suggests_disabling_cuda_graphs():
    with pytest.raises(UserError, match=r"trainer\.cuda_graphs=false"):
        CudaGraphFunction(lambda x: x[x > 0])(torch.ones(2))


@pytest.mark.integration
@pytest.mark.parametrize(
    "overrides",
    [
        "algo=a2c env=catch attention=dam",
        "algo=a2c env=catch attention=branch optimizer=rmsprop",
        "algo=a2c env.id=Breakout attention=ff env.max_frames=200",
        "algo=ppo env=catch attention=mask algo.minibatches=2 algo.epochs=1",
        "algo=ppo env=gym",
        f"{PQN} env=catch attention=dam",
        f"{PQN} env=gym",
        "algo=a2c env=catch attention=dam precision=bf16",
        f"{DQN} env=catch attention=ff algo.batch_size=4 precision=bf16",
        f"{DQN} env=catch attention=ff algo.batch_size=4 algo.prioritised=true",
        f"{DQN} env=recall model=conv1d_lstm algo.random_length=true algo.stored_state=false",
    ],
)
def test_graphs_and_eager_execution_give_the_same_weights(tmp_path, overrides):
    graph_run, eager_run = (
        train_run(
            tmp_path / graphs, SMALL_OVERRIDES, overrides, f"total_steps=300 trainer=gpu trainer.cuda_graphs={graphs}"
        )
        for graphs in ("true", "false")
    )
    assert graph_run.read_result()["updates"] == eager_run.read_result()["updates"] > 3
    assert_close(load_weights(graph_run), load_weights(eager_run), atol=1e-2 if HAS_GPU else 0, rtol=0)
    assert HAS_GPU or mock_gpu.MockCudaGraph.replay_count > 60


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.02), ("bf16", 0.2)])
@pytest.mark.parametrize("attention", ["ff", "none", "uniform", "vam", "fam", "dam", "branch", "mask"])
@pytest.mark.integration
def test_the_gradient_equals_that_of_standard_autograd_on_the_cpu(attention, precision, tolerance):
    cfg = build_config(
        f"algo=a2c env=catch attention={attention} precision={precision} algo.rollout_steps=6 trainer=gpu"
    )
    worker = create_worker(TwoPassWorker, cfg, env_count=6)
    worker.learner.pull_parameters()
    for _ in range(2):  # the graphs are captured on the first rollout, and replayed on the second
        with torch.no_grad():
            rollouts, returns = worker.collect_rollouts_with_returns(cfg.algo.gae_lambda)
        batch = worker.concatenate_rollouts(rollouts) | {"returns": returns}
        worker.compute_gradient(batch)

    reference = create_network(cfg)
    batch = {name: tensor.cpu() for name, tensor in batch.items()}
    output = reference(batch["observations"], batch["state"], batch["episode_start"])
    loss, _ = worker.compute_loss(output.logits, output.value, batch["actions"], batch["returns"])
    expected = torch.autograd.grad(loss, list(reference.parameters()), materialize_grads=True)
    actual = split_like(worker.learner.gradient.cpu(), reference.parameters())
    expected, actual = (torch.cat([tensor.flatten() for tensor in gradients]) for gradients in (expected, actual))
    assert (actual - expected).norm() < tolerance * expected.norm()


@pytest.mark.integration
@pytest.mark.parametrize("algo", ["algo=a2c", "algo=ppo", DQN, PQN])
def test_a_run_resumes_on_the_other_device_with_its_weights(tmp_path, algo):
    previous_weights = None
    for total_steps, device in [(300, "gpu"), (360, "cpu"), (420, "gpu")]:
        run = train_run(
            tmp_path,
            SMALL_OVERRIDES,
            algo,
            f"env=recall model=lstm optimizer.lr=2e-4 trainer={device} total_steps={total_steps}",
        )
        checkpoint = checkpoints.load_last_checkpoint(run)
        weights = checkpoint["network"] | {
            f"target.{name}": value for name, value in checkpoint["training"].get("target", {}).items()
        }
        assert checkpoint["network"]["normalizer.mean"].any() and checkpoint["env_steps"] == total_steps
        if previous_weights:
            assert_close(weights, previous_weights, atol=0.03, rtol=0)
            assert not torch.equal(weights["core.input.weight"], previous_weights["core.input.weight"])
        previous_weights = weights


def test_convolutions_are_deterministic_and_fp32_is_not_tf32():
    torch.backends.cudnn.deterministic = False
    torch.backends.cudnn.allow_tf32 = True
    cfg = build_config("algo=a2c env=recall trainer=gpu")
    create_worker(TwoPassWorker, cfg, env_count=2)
    assert (torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32) == (True, False)


@pytest.mark.integration
def test_lightning_moves_no_optimizer_state_off_the_gpu(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(strategy, "_optimizers_to_device", lambda optimizers, device: calls.append(optimizers))
    train_run(tmp_path, SMALL_OVERRIDES, "algo=a2c env=recall trainer=gpu total_steps=30")
    assert calls and not any(optimizer.state for optimizers in calls for optimizer in optimizers)


@pytest.mark.integration
def test_batch_norm_updates_its_statistics_in_a_graph(tmp_path):
    run = train_run(tmp_path, SMALL_OVERRIDES, DQN, "env=gym model.batch_norm=true trainer=gpu total_steps=300")
    variances = [value for name, value in load_weights(run).items() if name.endswith("running_var")]
    assert variances and all((variance != 1).all() for variance in variances)


def test_one_vector_env_steps_during_the_forward_pass_of_the_other(monkeypatch):
    cfg = build_config("algo=a2c env=recall algo.rollout_steps=2 trainer=gpu")
    worker = create_worker(TwoPassWorker, cfg, env_count=5)
    events = []

    def record_call(event, method, *arguments):
        events.append(event)
        return method(*arguments)

    for collector in worker.collectors:
        for name in ("send", "receive"):
            event = f"{name} {len(collector.envs.observations)}"
            monkeypatch.setattr(collector.envs, name, partial(record_call, event, getattr(collector.envs, name)))
    worker(0)
    assert ", ".join(events) == "send 3, send 2, receive 3, send 3, receive 2, send 2, receive 3, receive 2"


@pytest.mark.parametrize(
    ("overrides", "device", "process_count", "env_count", "thread_count"),
    [
        ("algo=a3c", "cpu", 2, 8, 8),
        ("algo=a2c", "gpu", 0, 8, 8),
        ("algo=ppo", "gpu", 0, 16, 16),
        ("algo=dqn", "gpu", 0, 16, 16),
        ("algo=pqn", "gpu", 0, 32, 16),
        ("algo=pqn trainer=gpu", "gpu", 0, 128, 16),
        ("algo=a2c trainer=gpu", "gpu", 0, 32, 16),
        ("algo=ppo trainer=gpu", "gpu", 0, 64, 16),
        ("algo=ppo env=catch trainer=gpu", "gpu", 0, 16, 16),
        ("algo=ppo trainer=cpu", "cpu", 0, 16, 16),
        ("algo=dqn trainer=cpu", "cpu", 2, 8, 8),
        ("algo=dqn trainer=cpu algo.prioritised=true", "cpu", 0, 8, 8),
    ],
)
def test_only_an_explicit_gpu_increases_the_batch_size(
    monkeypatch, overrides, device, process_count, env_count, thread_count
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(hardware, "gpu_has_native_bf16", lambda: True)
    cfg = resolve_config(compose_settings(overrides), core_count=16)
    actual = (
        cfg.trainer.device,
        topology.get_process_count(cfg),
        topology.get_worker_env_count(cfg),
        topology.get_worker_thread_count(cfg),
    )
    assert actual == (device, process_count, env_count, thread_count)
    assert device == "cpu" or cfg.precision == "bf16"


@pytest.mark.integration
def test_a_run_keeps_its_batch_size_on_another_device(tmp_path):
    overrides = "algo=a2c precision=fp32 attention=ff algo.rollout_steps=2 eval.episodes=1 eval.max_steps=1"
    run = train_run(tmp_path, overrides, "total_steps=16")
    assert plan_run(run, overrides, "total_steps=99 trainer=gpu").cfg.algo.envs_per_worker == 8
