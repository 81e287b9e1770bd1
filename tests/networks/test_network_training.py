"""The GRU, the transformer and the attentions with heads: under each algorithm, in graphs, in ONNX, on Catch."""

import math
import weakref
from functools import cache
from itertools import count

import gymnasium
import mock_gpu
import pytest
import torch
from saved_agents import save_run
from support import build_config, train_run
from torch.testing import assert_close

import attnrl
from attnrl.algorithms.common.worker import RolloutWorker
from attnrl.config.algorithm import get_builtin_algorithms
from attnrl.envs.probe import probe_env
from attnrl.inference.onnx_export import export_agent
from attnrl.networks.attention.base import NoAttention
from attnrl.networks.graphs import CpuGraphFunction
from attnrl.networks.kernels import prepacked

SMALL_CATCH = "env=catch +env.options={cells:5,cell_pixels:9} env.frame_size=45 trainer.cores=1"
TINY_OVERRIDES = "trainer.cores=1 algo.workers=0 algo.envs_per_worker=4 algo.rollout_steps=3 model.hidden_size=8"
TINY_OVERRIDES_BY_ALGO = {
    "dqn": "algo.learning_starts=0 algo.sequences=2 algo.sequence_length=4 algo.burn_in=1 algo.replay_size=400",
    "ppo": "algo.epochs=1 algo.minibatches=2",
    "pqn": "algo.epochs=1 algo.minibatches=2",
}
VARIANTS = "attention=query model.memory=transformer", "attention=self model.memory=gru"

pytestmark = pytest.mark.integration


class RandomGridEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (7, 7, 3), bool)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random((7, 7, 3)) < 0.3, {}

    def step(self, action):
        return self.reset()[0], float(action), self.np_random.random() < 0.2, False, {}


gymnasium.register("RandomGrid-v0", RandomGridEnv)
GRID = f"env=gym env.id={__name__}:RandomGrid-v0"


def run_updates(algo, *overrides, update_count=3):
    """Return the module and the metrics of its updates."""
    cfg = build_config(f"algo={algo}", TINY_OVERRIDES, TINY_OVERRIDES_BY_ALGO.get(algo, ""), *overrides)
    module = cfg.algo.create_module(cfg, probe_env(cfg.env).spec)
    module.start_workers()
    metrics = []
    env_steps = count(0, module.rollout_size)
    while module.shared_parameters.update_count < update_count:
        rows = module.pool.worker(next(env_steps)).metrics
        assert not any(row.get("skipped_updates") for row in rows)
        metrics += [row for row in rows if "loss" in row]
    return module, metrics


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("algo", get_builtin_algorithms())
def test_each_algorithm_trains_all_parameters_on_a_grid_with_the_entropy_loss(algo, variant):
    module, metrics = run_updates(algo, GRID, variant, "algo.attention_entropy_weight=0.1")
    assert all(-0.1001 < row["loss_attention_entropy"] < 0 for row in metrics)
    moments = module.shared_parameters.get_optimizer_state()["moments"]["exp_avg"]
    assert not [name for name, moment in moments.items() if not moment.any()]
    assert module.network(*module.network.create_example_inputs()).maps["regions"].shape == (1, 4, 7, 7)


@pytest.mark.parametrize(
    ("algo", "overrides"),
    [
        ("a2c", "attention=self attention.memory=false optimizer=rmsprop"),
        ("ppo", "attention=none model.memory=transformer optimizer=adamw"),
        ("dqn", "attention=query precision=bf16"),
        ("pqn", "attention=dam attention.heads=2"),
    ],
)
def test_an_equalized_attention_trains(algo, overrides):
    module, metrics = run_updates(algo, GRID, overrides, "attention.equalize=true algo.attention_entropy_weight=0.1")
    assert all(math.isfinite(row["loss"]) for row in metrics)
    assert module.shared_parameters.parameters.isfinite().all()


@pytest.mark.parametrize(
    ("algo", "variant"),
    [("a2c", VARIANTS[0]), ("dqn", VARIANTS[1]), ("ppo", "attention=self model.memory=transformer")],
)
def test_cuda_graphs_give_the_same_weights_as_eager_execution(algo, variant, monkeypatch):
    if not torch.cuda.is_available():
        mock_gpu.install_mock_gpu(monkeypatch)
    overrides = GRID, variant, "algo.attention_entropy_weight=0.1 precision=fp32 trainer=gpu"
    graph_module, eager_module = (
        run_updates(algo, *overrides, f"trainer.cuda_graphs={graphs}")[0] for graphs in ("true", "false")
    )
    tolerance = 1e-2 if torch.cuda.is_available() else 0
    assert_close(
        graph_module.shared_parameters.parameters, eager_module.shared_parameters.parameters, atol=tolerance, rtol=0
    )
    assert torch.cuda.is_available() or mock_gpu.MockCudaGraph.replay_count


@pytest.mark.parametrize(
    ("algo", "overrides"),
    [
        ("a2c", f"{GRID} attention=query model.memory=transformer"),
        ("a2c", f"{GRID} attention=branch optimizer=rmsprop"),
        ("a3c", "env=gym env.id=Taxi-v4 model.memory=gru"),
        ("ppo", f"{GRID} attention=dam attention.heads=2 precision=bf16"),
        ("ppo", f"{GRID} attention=self attention.equalize=true algo.minibatches=3"),
        ("ppo", "env=gym env.id=Pendulum-v1 env.frame_stack=2"),
        ("pqn", f"{GRID} attention=mask"),
        ("dqn", f"{GRID} attention=ff model.dense_size=512 algo.target_every_steps=16"),
        ("dqn", "env=recall model=conv1d_lstm model.batch_norm=true algo.stored_state=false"),
    ],
)
def test_cpu_graphs_give_the_same_weights_as_eager_execution(algo, overrides, monkeypatch):
    graph_module, _ = run_updates(algo, overrides, "algo.attention_entropy_weight=0.1", update_count=12)
    assert isinstance(graph_module.pool.worker.wrap_in_graph(abs), CpuGraphFunction)
    monkeypatch.setattr(RolloutWorker, "wrap_in_graph", lambda self, function: function)
    monkeypatch.setattr(prepacked, "is_supported", lambda x: False)
    eager_module, _ = run_updates(algo, overrides, "algo.attention_entropy_weight=0.1", update_count=12)
    assert_close(graph_module.network.state_dict(), eager_module.network.state_dict(), atol=0, rtol=0)


class CountingAttention(NoAttention):
    call_count = 0

    def forward(self, features, hidden, maps):
        self.call_count += 1
        return super().forward(features, hidden, maps)


def test_a_users_class_runs_its_python_at_every_step():
    module, _ = run_updates("ppo", GRID, f"attention=none attention._target_={__name__}.CountingAttention")
    attention = module.pool.worker.network.attention
    attention.call_count = 0
    module.pool.worker(0)
    assert attention.call_count == 3 + 1 + 2  # the steps, the last value and the minibatches


def test_dqn_keeps_no_cpu_graph_for_each_random_sequence_length():
    module, _ = run_updates("dqn", "env=recall model=lstm algo.random_length=true algo.stored_state=false")
    assert not isinstance(module.pool.worker._compute_gradient, CpuGraphFunction)


def test_the_capture_of_a_cpu_graph_frees_intermediate_tensors():
    def add_three(x):
        x = x + 1
        storage_reference = weakref.ref(x.untyped_storage())
        x = x + 1
        assert storage_reference() is None
        return x + 1

    graph_function = CpuGraphFunction(add_three)
    assert [graph_function(torch.tensor([value])).item() for value in (0, 10)] == [3, 13]


def test_a_cpu_graph_does_not_reuse_the_memory_of_a_tensor_that_its_function_caches():
    get_offsets = cache(lambda: torch.arange(2))
    graph_function = CpuGraphFunction(lambda x: (x + get_offsets()) * 2 * 2 * 2)
    for _ in range(2):
        assert graph_function(torch.ones(2, dtype=torch.int64)).tolist() == [8, 16]
    assert get_offsets().tolist() == [0, 1]


def test_a_cpu_graph_rejects_a_function_that_reads_values():
    with pytest.raises(RuntimeError, match="exchanges values with Python"):
        CpuGraphFunction(lambda x: x * x.sum().item())(torch.ones(2))


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_onnx_model_passes_verification(tmp_path, variant):
    agent = attnrl.load(save_run(tmp_path, GRID, variant))
    assert export_agent(agent, tmp_path / "policy.onnx") < 1e-3


@pytest.mark.parametrize("attention", ["self", "query"])
def test_each_attention_learns_catch(tmp_path, attention):
    run = train_run(tmp_path, SMALL_CATCH, f"algo=a2c attention={attention} total_steps=16000 eval.episodes=100")
    assert run.read_result()["eval"]["mean"] > 0.6  # a random policy scores -0.6
