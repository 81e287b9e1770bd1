"""Slow Python envs are spread over processes, with the same results and errors."""

import multiprocessing
import os
import signal

import numpy as np
import pytest
from batch_envs import count_events, record_trajectory

from attnrl.config.schema import EnvConfig
from attnrl.envs import make_vector_env, parallel
from attnrl.envs.watchdog import EnvTimeoutError, enforce_env_timeout
from attnrl.errors import UserError

pytestmark = pytest.mark.integration

SEEDS = [2, 4, 6, 8, 10]


@pytest.fixture(autouse=True)
def move_envs_early(monkeypatch):
    monkeypatch.setattr(parallel, "_SERVER_START_SECONDS", 0)
    yield
    assert not multiprocessing.active_children()


def create_slow_envs(core_count, wrappers=(), **options):
    cfg = EnvConfig(id="batch_envs:Dot-v0", frame_size=32, options={"step_seconds": 2e-3} | options)
    cfg.wrappers = list(wrappers)
    return make_vector_env(cfg, SEEDS, core_count)


def test_results_do_not_depend_on_the_core_count():
    results = []
    for core_count in (1, 2, 3):
        with create_slow_envs(core_count, [{"_target_": "attnrl.envs.Flicker"}]) as envs:
            records = record_trajectory(envs, 7)
            for seeds in (None, SEEDS[::-1], None, SEEDS):
                envs.reset(seeds)
                records += record_trajectory(envs, 7)
                for process in multiprocessing.active_children():
                    os.kill(process.pid, signal.SIGTERM)  # as SLURM does, while the run finishes its rollout
            assert len(multiprocessing.active_children()) == core_count - 1
        results.append(records)
    np.testing.assert_equal(results[1], results[0])
    np.testing.assert_equal(results[2], results[0])
    assert count_events(records[-14:], "terminated") and count_events(records[-14:], "truncated")


def test_fast_envs_stay_in_this_process():
    with make_vector_env(EnvConfig(id="attnrl/Recall-v0"), SEEDS, 2) as envs:
        record_trajectory(envs, 30)
        assert not multiprocessing.active_children()


def test_envs_that_share_a_global_generator_stay_in_this_process(caplog):
    results = []
    for core_count in (1, 2):
        np.random.seed(0)
        with create_slow_envs(core_count, uses_global_generator=True) as envs:
            results.append(record_trajectory(envs, 30))
            assert not multiprocessing.active_children()
    np.testing.assert_equal(*results)
    assert "stay in one process" in caplog.text


@pytest.mark.parametrize(
    ("fault", "error_class", "message"),
    [
        ("raise", KeyError, r"(?s)injected fault.*batch_envs.py"),
        ("malformed", UserError, "the reward must be one number, and is None"),
        ("exit", UserError, "exited with code 3"),
        ("hang", EnvTimeoutError, "did not return within 1 s"),
    ],
)
def test_a_failure_in_another_process_is_raised_here(fault, error_class, message):
    wrapper = {"_target_": "batch_envs.FailInChild", "parent_pid": os.getpid(), "at_step": 21, "fault": fault}
    with create_slow_envs(2, [wrapper]) as envs:
        record_trajectory(envs, 20)
        with pytest.raises(error_class, match=message), enforce_env_timeout(1 if fault == "hang" else 60):
            record_trajectory(envs, 1)
