"""Run directories with untrained or manually set weights, and an environment for which those weights are optimal."""

from dataclasses import asdict

import gymnasium
import numpy as np
import support
import torch
from gymnasium.spaces import Box, Discrete

from attnrl.networks import RecurrentCore
from attnrl.storage import checkpoints
from attnrl.storage.run_directory import RunDirectory

torch.set_num_threads(1)  # on a loaded host, thread synchronization takes longer than the computation

PQN_OVERRIDES = "env=catch attention=dam algo=pqn"
CUSTOM_CORE_OVERRIDES = "env=catch attention=dam model.memory=saved_agents.GRUCore"
BRIGHT_SQUARE_OVERRIDES = (
    "env=gym env.id=saved_agents:BrightSquare-v0 env.frame_stack=1 attention=vam "
    "attention.pooling_width=1 attention.rescale_regions=false attention.weight_floor=0"
)


def save_run(directory, *overrides, modify_network=lambda network: None):
    """Write a finished run to `directory` without training, and return `directory`."""
    cfg = support.build_config(*overrides)
    network = support.create_network(cfg)
    with torch.no_grad():
        modify_network(network)
    run = RunDirectory(directory)
    run.write_config(asdict(cfg))
    run.write_result({"status": "finished", "total_steps": 100, "env_steps": 100, "eval": {"mean": 0}})
    checkpoints.save_last_checkpoint(run, {"config": asdict(cfg), "env_steps": 100, "network": network.state_dict()})
    return directory


def set_brightness_attention(network):
    """Make each convolution a weighted average, so that a region's attention score increases with its brightness."""
    for layer in network.encoder.layers[::2]:
        window = torch.hann_window(layer.kernel_size[0] + 2, periodic=False)[1:-1]
        kernel = torch.outer(window, window)
        layer.weight.copy_(kernel / kernel.sum() / layer.in_channels)
    score = network.attention.score
    score.item.weight.fill_(1 / score.item.in_features)
    score.hidden.weight.zero_()
    score.out.weight.fill_(20 / score.out.in_features)


def set_bright_square_policy(network):
    """Set optimal weights for `BRIGHT_SQUARE_OVERRIDES`: the position embedding passes the side to the logits."""
    set_brightness_attention(network)
    network.attention.pool.code.copy_(torch.arange(-3.0, 4).repeat(7)[:, None])
    network.core.input.weight.zero_()[-network.core.output_size :] = 1
    network.head.actions.layer.weight.copy_(torch.tensor([[-1.0], [1.0]]))


class BrightSquareEnv(gymnasium.Env):
    """One-step episodes with a white square on the left (0) or right (1). The reward is 1 for the matching action."""

    observation_space = Box(0, 255, (84, 84), np.uint8)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        self.image = np.zeros((84, 84), np.uint8)
        self.image[30:38, 22 + 32 * self.side : 30 + 32 * self.side] = 255
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.side), True, False, {}


class GRUCore(RecurrentCore):
    """A user's recurrent core."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.gru = torch.nn.GRUCell(input_size, hidden_size)

    def compute_step(self, x, state):
        hidden = self.gru(x, state)
        return hidden, hidden


gymnasium.register("BrightSquare-v0", BrightSquareEnv)
