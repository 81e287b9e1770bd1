"""A grid environment with a true region, and an attention whose mass on that region is known."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from attnrl.networks import Attended, Attention

GRID_SHAPE = 4, 6
KNOWN_OVERRIDES = (
    "env=gym env.id=known_attention:MarkedCell-v0 env.image_layout=HW attention=ff "
    "attention._target_=known_attention.KnownAttention model.convolutions=[[1,1,1,0]]"
)


class MarkedCellEnv(gymnasium.Env):
    """One cell is marked. An episode has `length` steps, and the reward is 1 for naming its half: left (0) or right."""

    observation_space = Box(0, 1, GRID_SHAPE, np.float32)
    action_space = Discrete(2)

    def __init__(self, length=1, is_region_empty=False):
        self.length = length
        self.is_region_empty = is_region_empty

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_observation()

    def step(self, action):
        reward = float(action == (self.column >= GRID_SHAPE[1] / 2))
        self.step_count += 1
        observation, info = self.sample_observation()
        return observation, reward, self.step_count == self.length, False, info

    def sample_observation(self):
        row, self.column = self.np_random.integers(GRID_SHAPE)
        image = np.zeros(GRID_SHAPE, np.float32)
        image[row, self.column] = 1
        region = np.kron(image, np.ones((3, 2))) > self.is_region_empty  # at another resolution
        return image, {"target_region": region}


class KnownAttention(Attention):
    """Head 0 selects the largest feature, head 1 is uniform, and head 2 avoids it. Only head 0 has an effect."""

    uses_hidden = False

    def forward(self, features, hidden, maps):
        scores = 1000 * features.flatten(1)
        heads = torch.stack([scores, 0 * scores, -scores], 1).softmax(2)
        weights = maps.show("regions", heads.unflatten(2, GRID_SHAPE))
        side = weights[:, 0].sum(1) @ torch.linspace(-2.5, 2.5, GRID_SHAPE[1])
        return Attended(torch.stack([-side, side], 1))


def set_known_policy(network):
    """Pass the image to the attention, and the attention's two outputs to the logits."""
    network.encoder.layers[0].weight.fill_(1)
    for layer, gain in (network.core.layer[0], 1), (network.head.actions.layer, 100):
        torch.nn.init.eye_(layer.weight).mul_(gain)


gymnasium.register("MarkedCell-v0", MarkedCellEnv)
