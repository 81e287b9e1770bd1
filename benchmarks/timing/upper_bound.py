"""The throughput that the hardware would allow if only the emulator and the network's arithmetic took time."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from hydra import compose, initialize_config_module
from torch.utils.flop_counter import FlopCounterMode

from attnrl.envs import make_vector_env
from attnrl.envs.probe import probe_env
from attnrl.networks.build import build_network
from attnrl.sweeps import composition
from attnrl.training.resolution import resolve_config

MATRIX_SIZE = 1024
TIMING_SECONDS = 2


@dataclass(kw_only=True)
class UpperBound:
    core_count: int
    emulator_seconds: float  # of one core, per step
    flop_per_step: float  # forward and backward
    flop_per_second: float  # of one core

    @property
    def steps_per_second(self):
        return self.core_count / (self.emulator_seconds + self.flop_per_step / self.flop_per_second)

    def __str__(self):
        return (
            f"{self.emulator_seconds * 1e6:.0f} µs of emulator, {self.flop_per_step / 1e6:.0f} MFLOP "
            f"at {self.flop_per_second / 1e9:.0f} GFLOP/s, {self.core_count} cores"
        )


def measure_upper_bound(overrides, env_id):
    cfg = _build_config(overrides, env_id)
    core_count = cfg.trainer.cores
    torch.set_num_threads(1)
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE).to(torch.bfloat16 if cfg.precision == "bf16" else torch.float32)
    return UpperBound(
        core_count=core_count,
        flop_per_second=2 * MATRIX_SIZE**3 / _measure_call_seconds(lambda: matrix @ matrix),
        emulator_seconds=core_count / measure_emulator_throughput(env_id, core_count),
        flop_per_step=_count_flop_per_step(cfg),
    )


def measure_emulator_throughput(env_id, core_count):
    """Return a random policy's steps per second. Two vector envs alternate, so no core waits for the slowest env."""
    rng = np.random.default_rng(0)
    env_count = 4 * core_count
    env_config = _build_config("", env_id).env
    with (
        make_vector_env(env_config, range(env_count), core_count) as first_envs,
        make_vector_env(env_config, range(env_count, 2 * env_count), core_count) as second_envs,
    ):

        def step_envs():
            for envs in (first_envs, second_envs):
                envs.receive()
                envs.send(rng.integers(envs.spec.action_count, size=env_count))

        for envs in (first_envs, second_envs):
            envs.send(np.zeros(env_count, int))
        return 2 * env_count / _measure_call_seconds(step_envs)


def _count_flop_per_step(cfg):
    spec = probe_env(cfg.env).spec
    step_count = cfg.algo.rollout_steps
    network = build_network(cfg, spec)
    observations = torch.zeros(step_count, 1, *spec.shape)
    with FlopCounterMode(display=False) as counter:
        output = network(observations, network.get_initial_state(1), torch.zeros(step_count, 1).bool())
        (output.logits.sum() + output.value.sum()).backward()
    return counter.get_total_flops() / step_count


def _measure_call_seconds(function):
    function()  # warm-up
    call_count = 0
    start_time = time.perf_counter()
    while (elapsed_seconds := time.perf_counter() - start_time) < TIMING_SECONDS:
        function()
        call_count += 1
    return elapsed_seconds / call_count


def _build_config(overrides, env_id):
    composition.register_schemas_and_resolvers()
    with initialize_config_module(composition.CONFIG_PACKAGE, version_base="1.3"):
        settings = compose("config", [f"env.id={env_id}", *overrides.split()])
        return resolve_config(composition.to_plain_settings(settings))
