"""Factories of configs, networks, workers and runs for the tests."""

import copy
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import torch
from hydra import compose, initialize_config_module

from attnrl.algorithms.common.optimizer import SharedParameters
from attnrl.algorithms.common.worker import WorkerContext
from attnrl.config.topology import is_on_gpu
from attnrl.envs.probe import probe_env
from attnrl.networks import devices
from attnrl.networks.build import build_network
from attnrl.networks.layers import initialize_weights
from attnrl.runtime.signals import StopRequest
from attnrl.storage.run_directory import RunDirectory
from attnrl.sweeps import composition
from attnrl.sweeps.explicit_keys import get_explicit_keys
from attnrl.training.plan import plan_run as plan_from_settings
from attnrl.training.resolution import resolve_config

TESTS_DIRECTORY = Path(__file__).parent
ATTNRL_COMMAND = [sys.executable, "-m", "attnrl"]
BASE_OVERRIDES = ["logger=none", "eval.episodes=2", "trainer=cpu"]

composition.register_schemas_and_resolvers()


def compose_settings(*overrides):
    """Each of `overrides` may contain several overrides, separated by spaces."""
    return copy.deepcopy(_compose_once(" ".join(overrides)))


@cache
def _compose_once(overrides):
    with initialize_config_module(composition.CONFIG_PACKAGE, version_base="1.3"):
        return composition.to_plain_settings(compose("config", overrides.split()))


def build_config(*overrides):
    return resolve_config(compose_settings("trainer=cpu", *overrides))


def plan_run(run, *overrides):
    def get_keys():
        with initialize_config_module(composition.CONFIG_PACKAGE, version_base="1.3"):
            return get_explicit_keys("config", " ".join(overrides).split())

    return plan_from_settings(compose_settings(*overrides), run, get_keys)


def create_network(cfg, seed=0):
    torch.manual_seed(seed)
    network = build_network(cfg, probe_env(cfg.env).spec)
    initialize_weights(network)
    return network


def create_shared_parameters(cfg, worker_count=1):
    return SharedParameters(create_network(cfg), cfg.optimizer, worker_count, devices.GPU if is_on_gpu(cfg) else "cpu")


def create_worker(worker_class, cfg, env_count):
    return worker_class(WorkerContext(cfg=cfg, shared_parameters=create_shared_parameters(cfg), env_count=env_count))


def train_run(run_path, *overrides):
    """Train in this process, which avoids the command line's start-up time. Return the `RunDirectory`."""
    from attnrl.training.runner import TrainingRunner

    run = RunDirectory(Path(run_path))
    stop_request = StopRequest()
    plan = plan_run(run, *BASE_OVERRIDES, *overrides)
    try:
        with run.acquire_lock():
            TrainingRunner(plan, run, plan.cfg.attention.name, stop_request)()
    finally:
        stop_request.restore_handlers()
    return run


def get_subprocess_env(**variables):
    """Return the environment variables with which a subprocess can import the modules in tests/."""
    python_path = os.pathsep.join(filter(None, [str(TESTS_DIRECTORY), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": python_path} | variables


def run_cli(*arguments, cwd, check=True, **variables):
    process = subprocess.run(
        [*ATTNRL_COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=get_subprocess_env(**variables),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not check or process.returncode == 0, process.stdout + process.stderr
    return process
