"""An environment with any of the observation and action spaces that users have. Use it as `space_envs:Spaces-v0`."""

import copy

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple

VECTOR = Box(-1, 1, (3,))
IMAGE = Box(0, 255, (40, 50, 3), np.uint8)
OBSERVATION_SPACES = {
    "vector": VECTOR,
    "discrete": Discrete(5, start=2),
    "tuple": Tuple([Discrete(3), MultiDiscrete([2, 4]), MultiBinary(2), VECTOR]),
    "image": IMAGE,
    "grid": Box(0, 1, (5, 6, 2), np.bool_),
    "image_and_vector": Dict(image=IMAGE, heading=Discrete(4)),
    "grid_and_text": Dict(image=Box(0, 255, (5, 5, 3), np.uint8), heading=Discrete(4), mission=Text(5)),
    "sequence": Dict(mission=Sequence(Discrete(3))),
}
ACTION_SPACES = {
    "discrete": Discrete(3, start=-1),
    "multi_discrete": MultiDiscrete([2, 3], start=[0, 5]),
    "multi_binary": MultiBinary(2),
    "box": Box(np.float32([0, -np.inf]), np.float32([4, np.inf])),
    "dict": Dict(move=Discrete(2)),
}


class Spaces(gymnasium.Env):
    """Random observations. `step` raises for an action that is outside the space or masked.

    `mask` is its source: "observation", "info" or "method". It excludes at most one choice of each dimension.
    """

    def __init__(self, observation="vector", action="discrete", mask=None):
        self.action_space = ACTION_SPACES[action]
        self.observation_space = self.content_space = copy.deepcopy(OBSERVATION_SPACES[observation])
        self.mask_source = mask
        self.choice_counts = {"discrete": [3], "multi_discrete": [2, 3], "multi_binary": [2, 2]}.get(action, [1])
        if mask == "observation":
            self.observation_space = Dict(content=self.content_space, action_mask=MultiBinary(sum(self.choice_counts)))
        if mask == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.content_space.seed(int(self.np_random.integers(1000)))
        self.step_count = 0
        return self.sample_observation()

    def step(self, action):
        assert action in self.action_space
        if self.mask_source:
            assert (np.ravel(action - getattr(self.action_space, "start", 0)) != self.invalid_choices).all()
        self.step_count += 1
        observation, info = self.sample_observation()
        return observation, self.np_random.random(), self.np_random.random() < 0.1, self.step_count == 4, info

    def sample_observation(self):
        self.invalid_choices = self.np_random.integers(-1, self.choice_counts)
        pairs = zip(self.choice_counts, self.invalid_choices, strict=True)
        self.mask = np.concatenate([np.arange(count) != choice for count, choice in pairs]).astype(np.int8)
        content = self.content_space.sample()
        if self.mask_source == "observation":
            return {"content": content, "action_mask": self.mask}, {}
        return content, {"action_mask": self.mask} if self.mask_source == "info" else {}


class MatchTargets(gymnasium.Env):
    """The reward is 1 if all three dimensions of the action equal the observation's. A random policy scores 10 / 60."""

    def __init__(self):
        self.observation_space = self.action_space = MultiDiscrete([3, 4, 5])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.targets = self.np_random.integers(self.action_space.nvec)
        return self.targets, {}

    def step(self, action):
        reward = float((action == self.targets).all())
        return self.reset()[0], reward, False, False, {}


gymnasium.register("Spaces-v0", Spaces)
gymnasium.register("MatchTargets-v0", MatchTargets, max_episode_steps=10)
