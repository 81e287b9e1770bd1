"""Vector envs, wrappers and helpers for the tests of the back ends. Use them as `batch_envs:Name-v0`."""

import os
import time
from functools import partial

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

IDENTITY = {"_target_": "gymnasium.Wrapper"}


def record_trajectory(envs, step_count, render=False):
    """Return everything that `envs` output under a random policy, for `np.testing.assert_equal`."""
    rng = np.random.default_rng(0)
    records = []
    for _ in range(step_count):
        record = {"observations": envs.observations, "regions": envs.target_regions}
        if render:
            record["screens"] = envs.render()
        records.append(record | envs.step(envs.spec.sample_actions(rng, envs.observations))._asdict())
    return records


def count_events(records, name):
    return sum(record[name].sum() for record in records)


class Dot(gymnasium.Env):
    """A dot at a random position, with a step counter, a mask, a metric and a region. Episodes end in both ways."""

    def __init__(self, step_seconds=0.0, uses_global_generator=False):
        self.observation_space = Dict(image=Box(0, 255, (32, 32), np.uint8), time=Box(0, np.inf, (1,)))
        self.action_space = Discrete(3)
        self.step_seconds = step_seconds
        self.uses_global_generator = uses_global_generator

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe()

    def step(self, action):
        assert self.mask[action]
        time.sleep(self.step_seconds)
        self.time += 1
        reward = (np.random if self.uses_global_generator else self.np_random).random()
        observation, info = self.observe()
        return observation, reward, reward < 0.1, self.time == 5, info | {"tallies": {"actions": action + 1}}

    def observe(self):
        image = np.ones((32, 32), np.uint8)
        image[*self.np_random.integers(32, size=2)] = 255
        self.mask = np.arange(3) != self.np_random.integers(3)
        info = {"target_region": image == 255, "action_mask": self.mask}
        return {"image": image, "time": np.array([self.time + 1], np.float32)}, info


class FailInChild(gymnasium.Wrapper):
    """Injects `fault` at step `at_step`, in any process but `parent_pid`."""

    def __init__(self, env, parent_pid, at_step, fault):
        super().__init__(env)
        self.remaining_steps = at_step if os.getpid() != parent_pid else np.inf
        self.fault = fault

    def step(self, action):
        self.remaining_steps -= 1
        observation, reward, *rest = super().step(action)
        if self.remaining_steps == 0:
            if self.fault == "raise":
                raise KeyError("injected fault")
            if self.fault == "exit":
                os._exit(3)
            time.sleep(3600 if self.fault == "hang" else 0)
            reward = None
        return observation, reward, *rest


class ScaleReward(gymnasium.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return reward * self.factor


def create_dot_vector(num_envs, autoreset_mode):
    return SyncVectorEnv([Dot] * num_envs, autoreset_mode=autoreset_mode)


gymnasium.register("Dot-v0", Dot)
for mode in AutoresetMode:
    vector_entry_point = partial(create_dot_vector, autoreset_mode=mode)
    gymnasium.register(f"Dot{mode.value}-v0", Dot, vector_entry_point=vector_entry_point)
    gymnasium.register(f"OnlyVector{mode.value}-v0", vector_entry_point=vector_entry_point)
