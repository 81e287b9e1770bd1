"""The environment interface that training, evaluation and video use."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from attnrl.envs.spec import EnvSpec


class StepResult(NamedTuple):
    """The result of one step in each of B envs. Each array has shape [B]."""

    reward: np.ndarray  # unclipped
    terminated: np.ndarray
    truncated: np.ndarray  # never together with `terminated`
    life_lost: np.ndarray
    final_observations: dict[int, np.ndarray]  # of the truncated episodes, by env index
    episode_metrics: dict[str, np.ndarray]  # further values to sum over an episode

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated


class VectorEnv(ABC):
    """B envs that step synchronously. An env whose episode is done is reset within the same step."""

    spec: EnvSpec
    observations: np.ndarray  # [B, ...]; each step allocates a new array
    target_regions: np.ndarray | None = None  # bool [B, h, w]: where the task's target is in each image, if known

    @abstractmethod
    def reset(self, seeds: Sequence[int] | None = None) -> None:
        """Start a new episode in every env."""

    @abstractmethod
    def send(self, actions: np.ndarray) -> None:
        """Start a step, which may run in the background until `receive`."""

    @abstractmethod
    def receive(self) -> StepResult: ...

    @abstractmethod
    def render(self) -> np.ndarray:
        """Return the screens that correspond to `observations`, uint8 [B, H, W, 3]."""

    @abstractmethod
    def close(self) -> None: ...

    def step(self, actions: np.ndarray) -> StepResult:
        self.send(actions)
        return self.receive()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
