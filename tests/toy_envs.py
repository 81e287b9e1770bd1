"""Small environments for tests. Use them as `toy_envs:Name-v0`."""

import random

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Counter(gymnasium.Env):
    """Observes (episode number, step, seed). It terminates after `length` steps, or with `truncates` is truncated."""

    def __init__(self, length=3, truncates=False, reward=1.0, first_action=0):
        self.length = length
        self.truncates = truncates
        self.reward = reward
        self.observation_space = Box(0, np.inf, (3,), np.float32)
        self.action_space = Discrete(2, start=first_action)
        self.episode_number = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode_number = 1 if seed is not None else self.episode_number + 1
        self.time = 0
        return self.get_observation(), {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        is_done = self.time == self.length
        return self.get_observation(), self.reward, is_done and not self.truncates, is_done and self.truncates, {}

    def get_observation(self):
        return np.array([self.episode_number, self.time, self.np_random_seed % 1000], np.float32)


class ShortOrLong(Counter):
    """Alternates between episodes of 100 steps and of 1 step."""

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        self.length = 100 if self.episode_number % 2 else 1
        return observation, info


class ConstantImage(gymnasium.Env):
    """Returns one constant image of the given `shape`."""

    def __init__(self, shape, dtype="uint8", high=255):
        self.observation_space = Box(0, high, tuple(shape), np.dtype(dtype).type)
        self.action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.high.copy(), {}

    def step(self, action):
        return self.observation_space.high.copy(), 0.0, True, False, {}


class Malformed(Counter):
    """Returns the value of the Python expression `result` from each step."""

    def __init__(self, result):
        super().__init__()
        self.result = result

    def step(self, action):
        return eval(self.result, {"np": np, "observation": self.get_observation()})


class GlobalGenerators(Counter):
    """Draws its rewards from the global generators."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.random() + random.random(), *rest


class TextObservation(Counter):
    def __init__(self):
        super().__init__()
        self.observation_space = Dict(position=self.observation_space, instruction=gymnasium.Space())


for env_class in (Counter, ShortOrLong, ConstantImage, Malformed, GlobalGenerators, TextObservation):
    gymnasium.register(f"{env_class.__name__}-v0", env_class)
