"""Trains with Stable-Baselines3 until it is interrupted, and prints its progress.

Usage: sb3.py ENV_ID a2c|a2c_20|ppo|dqn|zoo_ppo dummy|subprocess ENV_COUNT [nature|dam_cnn|grid|mlp] [cpu|cuda]

ENV_ID is an Atari game, or with grid and mlp a Gymnasium id.
"""

import sys
import time
from statistics import fmean

import ale_py
import gymnasium
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack
from torch import nn

gymnasium.register_envs(ale_py)

SETTINGS = {
    "a2c": (A2C, {"ent_coef": 0.01, "vf_coef": 0.25}),
    "a2c_20": (A2C, {"ent_coef": 0.01, "vf_coef": 0.25, "n_steps": 20}),
    # These two have attnrl's batch size, epochs and replay ratio.
    "ppo": (PPO, {"n_steps": 32, "n_epochs": 3}),
    "dqn": (DQN, {"buffer_size": 50_000, "learning_starts": 1000, "batch_size": 64, "train_freq": 1}),
    # RL Baselines3 Zoo's settings for Atari.
    "zoo_ppo": (
        PPO,
        {
            "n_steps": 128,
            "n_epochs": 4,
            "learning_rate": lambda remaining_fraction: 2.5e-4 * remaining_fraction,
            "clip_range": lambda remaining_fraction: 0.1 * remaining_fraction,
            "ent_coef": 0.01,
        },
    ),
}


class LingCNN(BaseFeaturesExtractor):
    """attnrl's `model=dam_cnn attention=ff`."""

    def __init__(self, space):
        super().__init__(space, features_dim=512)
        self.layers = nn.Sequential()
        for in_channels, out_channels in [(4, 64), (64, 64), (64, 128), (128, 128)]:
            self.layers.extend([nn.Conv2d(in_channels, out_channels, 3, stride=2, padding=1), nn.ReLU()])
        self.layers.extend([nn.Flatten(), nn.Linear(128 * 6 * 6, 512), nn.ReLU()])

    def forward(self, observations):
        return self.layers(observations)


class GridCNN(BaseFeaturesExtractor):
    """attnrl's `model=grid attention=ff`, for MiniGrid's image alone."""

    def __init__(self, space):
        super().__init__(space, features_dim=128)
        self.layers = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Flatten())
        self.layers.extend([nn.Linear(16 * 7 * 7, 128), nn.ReLU()])

    def forward(self, observations):
        return self.layers(observations)


class SharedMLP(FlattenExtractor):
    """attnrl's `model=mlp`, whose policy and value share both hidden layers."""

    def __init__(self, space):
        super().__init__(space)
        self.layers = nn.Sequential(nn.Linear(self.features_dim, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU())
        self._features_dim = 128

    def forward(self, observations):
        return self.layers(observations)


def create_env(env_id, encoder, env_count, vec_env_class):
    if encoder == "mlp":
        return make_vec_env(env_id, env_count, seed=1, vec_env_cls=vec_env_class)
    if encoder == "grid":
        from minigrid.wrappers import ImgObsWrapper

        return make_vec_env(env_id, env_count, seed=1, vec_env_cls=vec_env_class, wrapper_class=ImgObsWrapper)
    return VecFrameStack(make_atari_env(f"{env_id}NoFrameskip-v4", env_count, seed=1, vec_env_cls=vec_env_class), 4)


class ProgressCallback(BaseCallback):
    """Prints before each rollout, so that a timing covers complete iterations of collection and learning."""

    def _on_training_start(self):
        self.start_time = time.perf_counter()

    def _on_rollout_start(self):
        episodes = self.model.ep_info_buffer
        score = fmean(episode["r"] for episode in episodes) if len(episodes) == episodes.maxlen else "nan"
        print("progress", time.perf_counter() - self.start_time, self.model.num_timesteps, score, flush=True)

    def _on_step(self):
        return True


def main(env_id, algorithm, layout, env_count, encoder="nature", device="cpu"):
    vec_env_class = {"dummy": DummyVecEnv, "subprocess": SubprocVecEnv}[layout]
    env = create_env(env_id, encoder, int(env_count), vec_env_class)
    model_class, options = SETTINGS[algorithm]
    if model_class is PPO:
        options["batch_size"] = options["n_steps"] * int(env_count) // 4
    encoder_class = {"nature": NatureCNN, "dam_cnn": LingCNN, "grid": GridCNN, "mlp": SharedMLP}[encoder]
    policy_kwargs = {"features_extractor_class": encoder_class, "net_arch": []}
    agent = model_class(
        "CnnPolicy", env, device=device, seed=1, stats_window_size=30, policy_kwargs=policy_kwargs, **options
    )
    agent.learn(10_000_000, ProgressCallback())


if __name__ == "__main__":
    main(*sys.argv[1:])
