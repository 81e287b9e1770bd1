"""A trained agent, loaded from a run."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from attnrl.config.parsing import parse_config
from attnrl.config.schema import Config
from attnrl.config.user_code import get_module_names
from attnrl.envs import VectorEnv, make_vector_env
from attnrl.envs.actions import ActionConverter
from attnrl.envs.probe import probe_env, sample_random_frames
from attnrl.envs.watchdog import enforce_env_timeout
from attnrl.errors import UserError
from attnrl.experience.action_selection import ActionSelector
from attnrl.networks import Network
from attnrl.networks.build import build_network
from attnrl.networks.normalizer import Normalizer
from attnrl.runtime.seeds import Stream, create_generator, draw_env_seeds
from attnrl.runtime.user_modules import validate_module_locations
from attnrl.storage.checkpoints import load_run_or_checkpoint
from attnrl.storage.run_directory import RunDirectory


class AgentOutput(NamedTuple):
    """The shapes are those for one observation. A batch of observations adds a leading axis."""

    action: np.ndarray  # for `VectorEnv.step`: [], or [K] if multi-discrete or continuous
    probabilities: np.ndarray | None  # [A], with the dimensions' distributions concatenated; None if continuous
    logits: np.ndarray  # [A]: logits or Q-values; if continuous, K means and then K log standard deviations
    value: np.ndarray  # []
    attention: dict[str, np.ndarray]  # [H, W] or [heads, H, W] over regions, [C] over channels, or [K] over time


class TrainedAgent:
    """Maps observations to actions and attention maps, and keeps the recurrent state between calls."""

    def __init__(self, network: Network, config: Config, env_steps: int, source_path: Path, seed: int = 0) -> None:
        self.network = network
        self.config = config
        self.env_steps = env_steps
        self.spec = network.normalizer.spec
        self.run_directory = _get_run_directory(source_path)
        self._output_stem_suffix = f"-{source_path.stem}" if source_path.is_file() else ""
        self._rng = create_generator(config.seed, Stream.VISUALIZATION, seed)
        self._selector: ActionSelector | None = None

    @classmethod
    def load(cls, path: str | os.PathLike[str], seed: int = 0, use_timeout: bool = False) -> Self:
        """Load the checkpoint file at `path`, or the newest checkpoint of the run directory at `path`."""
        source_path = Path(path)
        checkpoint = load_run_or_checkpoint(source_path)
        directory = _get_run_directory(source_path)
        # A standalone checkpoint in the working directory may be next to the user's own modules.
        if not source_path.is_file() or RunDirectory(directory).exists() or not directory.samefile("."):
            validate_module_locations(get_module_names(checkpoint["config"]), directory)
        cfg = parse_config(checkpoint["config"])
        # The timeout needs the main thread and a signal handler, so only the commands use it.
        with enforce_env_timeout(cfg.trainer.worker_timeout_seconds) if use_timeout else nullcontext():
            spec = probe_env(cfg.env).spec
        with torch.random.fork_rng(devices=[]):  # layer initialization would advance the caller's generator
            network = build_network(cfg, spec)
        try:
            network.load_state_dict(checkpoint["network"])
        except RuntimeError as error:
            reason = str(error).splitlines()[-1].strip()
            raise UserError(f"The weights in {path} do not match their network or environment: {reason}") from None
        return cls(network.requires_grad_(False), cfg, checkpoint["env_steps"], source_path, seed)

    def get_output_path(self, stem: str, suffix: str) -> Path:
        """Return a path in the run directory. A checkpoint's name is added, so the run's files are not overwritten."""
        return self.run_directory / f"{stem}{self._output_stem_suffix}{suffix}"

    def games(self, env_count: int = 1, render: bool = False) -> VectorEnv:
        """Create a vector env with the run's preprocessing and with evaluation seeds.

        On Atari without sticky actions a seed only selects the number of no-ops, so the starts are not held out.
        """
        seeds = draw_env_seeds(self._rng, env_count, for_evaluation=True)
        return make_vector_env(self.config.env, seeds, render=render)

    def get_recurrent_state(self) -> Tensor:
        """Return the state [B, S] that the next `act` starts from. Before the first call, B is 1."""
        if self._selector is None:
            return self.network.get_initial_state(1)
        return self._selector.state.masked_fill(torch.as_tensor(self._selector.episode_start)[:, None], 0)

    def reset(self, done: ArrayLike = True) -> None:
        """Reset the recurrent state of the envs for which `done` [B] is true; by default of all."""
        if self._selector:
            self._selector.episode_start |= np.asarray(done, bool)

    @torch.no_grad()
    def act(self, observations: ArrayLike) -> AgentOutput:
        """Select actions for one observation or a batch. A change of batch size resets the recurrent state."""
        array = np.array(observations, self.spec.dtype)
        is_single = array.shape == self.spec.shape
        if not is_single and array.shape[1:] != self.spec.shape:
            raise ValueError(
                f"observations must have shape {self.spec.shape}, with an optional batch axis, not {array.shape}."
            )
        batch = array[None] if is_single else array
        if self._selector is None or len(self._selector.episode_start) != len(batch):
            self._selector = ActionSelector(self.network, len(batch), self._rng, self.config.eval.epsilon)
        actions, output = self._selector.select_actions(batch)
        index = 0 if is_single else slice(None)
        probabilities = self._compute_probabilities(output.logits[0], batch)
        return AgentOutput(
            actions[index],
            None if probabilities is None else probabilities[index],
            output.logits.numpy()[0, index],
            output.value.numpy()[0, index],
            {name: weights.numpy()[index] for name, weights in output.maps.items()},
        )

    def to_env_action(self, action: ArrayLike) -> np.ndarray:
        """Map one `action` of `act`, or a batch, to the env's own action space: its shape, dtype, offset and bounds."""
        array = np.asarray(action)
        if self.spec.action_space is None:  # Atari's actions are the indices
            return array
        convert_actions = ActionConverter(self.spec.action_space)
        is_single = array.ndim == (0 if self.spec.action_kind == "discrete" else 1)
        return convert_actions(array[None])[0] if is_single else convert_actions(array)

    def _compute_probabilities(self, logits: Tensor, observations: np.ndarray) -> np.ndarray | None:
        """Return [B, A]: the softmax of each dimension's `logits`, or epsilon-greedy over the valid actions."""
        spec = self.spec
        if spec.action_kind == "continuous":
            return None
        if not self.network.outputs_q_values:
            groups = logits.split(list(spec.choice_counts) or spec.action_count, dim=1)
            return torch.cat([group.softmax(1) for group in groups], dim=1).numpy()
        epsilon = self.config.eval.epsilon
        greedy_one_hot = np.eye(spec.action_count)[logits.argmax(1).numpy()]
        is_valid = np.ones(logits.shape, bool)
        if spec.has_action_mask:
            is_valid = ~spec.unpack_observations(observations).invalid_actions
        return (1 - epsilon) * greedy_one_hot + epsilon * is_valid / is_valid.sum(1, keepdims=True)


def _get_run_directory(source_path: Path) -> Path:
    """`source_path` is a run directory or a checkpoint. For a standalone checkpoint, return its parent directory."""
    if not source_path.is_file():
        return source_path
    parent = source_path.parent if source_path.parent.name else source_path.absolute().parent
    return parent.parent if parent.name == "checkpoints" else parent


def compute_example_maps(network: Network) -> dict[str, Tensor]:
    """Return the attention maps [1, ...] of an all-zero observation, for their names and shapes."""
    spec = network.normalizer.spec
    selector = ActionSelector(network, 1, np.random.default_rng(0))
    with torch.no_grad():
        return selector.compute_output(np.zeros((1, *spec.shape), spec.dtype)).maps


def compute_mean_observation(network: Network, cfg: Config) -> np.ndarray:
    """Return each pixel's mean under a random policy, which approximates the static background."""
    normalizer = network.normalizer
    if not cfg.model.centre_inputs:  # training has not measured the mean
        normalizer = Normalizer(normalizer.spec, True)
        normalizer.calibrate_statistics(sample_random_frames(cfg.env, create_generator(cfg.seed, Stream.CALIBRATION)))
    return normalizer.mean.numpy().astype(normalizer.spec.dtype)
