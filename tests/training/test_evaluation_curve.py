import csv
import time

import pytest
import support
import torch
from faulty_envs import schedule_fault
from lifecycle import CHECKPOINT_EVERY_ROLLOUT, RUN, assert_run_complete, train_tiny_run
from lightning.pytorch.loggers.logger import DummyLogger

import attnrl
from attnrl.inference.evaluation import evaluate_network
from attnrl.loggers.session import LoggerSession
from attnrl.networks.size import count_flops
from attnrl.runtime.signals import SignalExit
from attnrl.storage.checkpoints import load_checkpoint, save_last_checkpoint
from attnrl.training.callbacks import evaluation_curve

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("working_directory")]


def read_curve(run=RUN):
    with run.eval_curve_file.open() as file:
        return {
            int(row.pop("env_steps")): {name: float(text) for name, text in row.items()} for row in csv.DictReader(file)
        }


def read_curve_steps():
    return [int(line.partition(",")[0]) for line in RUN.eval_curve_file.read_text().splitlines()[1:]]


@pytest.fixture
def logged_steps(monkeypatch):
    """The steps at which the logger receives the curve."""
    steps = []

    class CurveLogger(LoggerSession):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.logger = DummyLogger()
            self._save_logger = self.logger.save
            self._finalize_logger = self.logger.finalize
            self.logger.log_metrics = lambda metrics, step: "eval_curve/mean" in metrics and steps.append(step)

    monkeypatch.setattr("attnrl.training.runner.LoggerSession", CurveLogger)
    return steps


@pytest.mark.parametrize(
    "overrides",
    [
        "env=gym env.id=toy_envs:GlobalGenerators-v0 algo=ppo algo.epochs=1 model=lstm model.batch_norm=true",
        "env=catch algo=a2c trainer.cores=1",
    ],
)
def test_the_curve_does_not_change_the_weights(overrides):
    overrides += " algo.envs_per_worker=4 algo.rollout_steps=10 total_steps=200 model.centre_inputs=false"
    plain = support.train_run("plain", overrides)
    run = support.train_run("curve", overrides, "eval.every_steps=70 checkpoint.keep_every_steps=80")
    expected, actual = (load_checkpoint(directory.last_checkpoint)["network"] for directory in (plain, run))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert not plain.eval_curve_file.exists()

    curve = read_curve(run)
    assert list(curve) == [80, 160, 200]
    agent = attnrl.load(run.checkpoint_directory / "step=80.ckpt")
    assert curve[80]["mean"] == pytest.approx(evaluate_network(agent.network, agent.config)["mean"])
    assert run.read_result()["flops"] == count_flops(agent.network) > 0
    final = run.read_result()["eval"]
    assert final == plain.read_result()["eval"]
    assert curve[200] == pytest.approx({"mean": final["mean"], "std": final["std"], "episodes": 2}, abs=1e-6)


def test_an_evaluation_restores_the_thread_count_of_an_inline_worker():
    cfg = support.build_config("env=recall eval.episodes=1")
    network = support.create_network(cfg)
    torch.set_num_threads(3)
    try:
        evaluate_network(network, cfg)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(1)


def test_a3c_workers_do_not_update_the_weights_during_an_evaluation(monkeypatch):
    is_constant = []

    def evaluate_slowly(network, *args, **kwargs):
        weights = torch.nn.utils.parameters_to_vector(network.parameters())
        time.sleep(0.3)
        evaluation = evaluate_network(network, *args, **kwargs)
        is_constant.append(torch.equal(weights, torch.nn.utils.parameters_to_vector(network.parameters())))
        return evaluation

    monkeypatch.setattr(evaluation_curve, "evaluate_network", evaluate_slowly)
    train_tiny_run("eval.every_steps=120", algo="a3c")
    assert is_constant == [True] * 4
    assert read_curve_steps() == [120, 240, 360, 400]


def test_evaluation_time_counts_toward_neither_train_seconds_nor_max_time(monkeypatch):
    monotonic = time.monotonic
    evaluation_count = 0

    def evaluate_for_an_hour(*args, **kwargs):
        nonlocal evaluation_count
        evaluation_count += 1
        return evaluate_network(*args, **kwargs)

    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 3600 * evaluation_count)
    monkeypatch.setattr(evaluation_curve, "evaluate_network", evaluate_for_an_hour)
    train_tiny_run("eval.every_steps=120 trainer.max_time=00:00:30:00")
    assert_run_complete(RUN, 400)
    assert evaluation_count == 4
    assert 0 < RUN.read_result()["train_seconds"] < 1800


def test_an_interrupted_evaluation_is_repeated_on_resume(logged_steps):
    schedule_fault("SIGINT", at_step=1, function_name="evaluate_network")
    with pytest.raises(SignalExit):
        train_tiny_run("eval.every_steps=160")
    assert (RUN.read_result()["env_steps"], read_curve_steps()) == (160, [])
    train_tiny_run("eval.every_steps=160")
    assert read_curve_steps() == logged_steps == [160, 320, 400]


@pytest.mark.parametrize(
    ("checkpoint_steps", "override", "expected"),
    [
        (160, "eval.every_steps=160", [160, 320, 400]),
        (280, "eval.every_steps=160", [160, 320, 400]),
        (400, "eval.every_steps=160", [160, 320, 400]),
        (280, "eval.every_steps=null", [160]),
    ],
)
def test_a_resume_from_an_earlier_checkpoint_has_each_row_once(
    monkeypatch, logged_steps, checkpoint_steps, override, expected
):
    """As after SIGKILL: the curve has rows beyond the checkpoint, and its last row is incomplete."""

    def save_selected_checkpoint(run, checkpoint):
        if checkpoint["env_steps"] == checkpoint_steps:
            save_last_checkpoint(run, checkpoint)

    with monkeypatch.context() as patch:
        patch.setattr("attnrl.training.callbacks.checkpoint.save_last_checkpoint", save_selected_checkpoint)
        train_tiny_run("eval.every_steps=160", CHECKPOINT_EVERY_ROLLOUT)
    result = RUN.read_result()
    del result["eval"]
    RUN.write_result(result | {"status": "running"})
    RUN.eval_curve_file.write_text(RUN.eval_curve_file.read_text() + "40")
    train_tiny_run(override)
    assert read_curve_steps() == expected
    assert logged_steps == [160, 320, 400]
