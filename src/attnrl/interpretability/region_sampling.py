"""Random frames of an agent's episodes, each with its true regions and with several networks' outputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from attnrl.config.schema import Config
from attnrl.envs import VectorEnv, make_vector_env
from attnrl.experience.action_selection import ActionSelector
from attnrl.interpretability.atari_regions import get_region_detector
from attnrl.interpretability.maps import select_spatial_maps
from attnrl.networks import Network
from attnrl.networks.kernels.deferred import DeferredGradientContext
from attnrl.runtime.seeds import Stream, create_generator, draw_env_seeds, isolate_global_generators

_MAX_ENV_COUNT = 10


class SampledFrame(NamedTuple):
    observation: np.ndarray
    regions: dict[str, np.ndarray]  # bool [h, w], by name
    states: list[Tensor]  # each network's recurrent state [1, S] before this step
    maps: list[dict[str, np.ndarray]]  # each network's spatial maps [h, w]


class EpisodeSampler:
    """The first of `networks` acts, and the others only observe. Only frames that show a region are sampled."""

    def __init__(self, networks: Sequence[Network], cfg: Config, frames_per_episode: int) -> None:
        self._networks = networks
        self._cfg = cfg
        self._frames_per_episode = frames_per_episode
        self._spec = networks[0].normalizer.spec
        self._detect_regions = get_region_detector(cfg.env)
        self._rng = create_generator(cfg.seed, Stream.EVALUATION, cfg.eval.seed)
        # The part of a region's mask that the observation covers. A detected region is on the uncropped screen.
        self.visible_rows = self._spec.visible_rows if self._detect_regions else (0.0, 1.0)

    def sample_episodes(self, on_step: Callable[[], None] = lambda: None) -> Iterator[list[SampledFrame]]:
        """Yield the frames of each of `eval.episodes` episodes."""
        episode_count = self._cfg.eval.episodes
        env_count = min(episode_count, _MAX_ENV_COUNT)
        with isolate_global_generators(self._rng):
            seeds = draw_env_seeds(self._rng, env_count, for_evaluation=True)
            with make_vector_env(self._cfg.env, seeds, render=bool(self._detect_regions)) as envs:
                for remaining_count in range(episode_count, 0, -env_count):
                    yield from self._sample_batch(envs, min(env_count, remaining_count), on_step)
                    envs.reset()

    @torch.no_grad()
    def _sample_batch(
        self, envs: VectorEnv, episode_count: int, on_step: Callable[[], None]
    ) -> list[list[SampledFrame]]:
        """Run one episode in each of the first `episode_count` envs, so that short episodes are not oversampled."""
        env_count = len(envs.observations)
        selectors = [
            ActionSelector(network, env_count, self._rng, self._cfg.eval.epsilon) for network in self._networks
        ]
        reservoirs: list[dict[int, SampledFrame]] = [{} for _ in range(episode_count)]
        frame_counts = np.zeros(episode_count, int)
        is_running = np.arange(env_count) < episode_count
        with ExitStack() as cleanup:
            for network in self._networks:
                cleanup.enter_context(DeferredGradientContext(network).defer_gradients())
            for _ in range(self._cfg.eval.max_steps):
                on_step()
                states = [selector.state for selector in selectors]
                actions, outputs = zip(*(s.select_actions(envs.observations) for s in selectors), strict=True)
                maps = [select_spatial_maps(output.maps, self._spec) for output in outputs]
                for env_index, regions in self._find_regions(envs, is_running):
                    frame_counts[env_index] += 1
                    if (sample_index := self._draw_sample_index(frame_counts[env_index])) < self._frames_per_episode:
                        reservoirs[env_index][sample_index] = SampledFrame(
                            envs.observations[env_index].copy(),
                            {name: region.copy() for name, region in regions.items()},
                            [state[[env_index]] for state in states],
                            [{name: weights[env_index] for name, weights in named.items()} for named in maps],
                        )
                is_running &= ~envs.step(actions[0]).ended
                if not is_running.any():
                    break
        return [list(reservoir.values()) for reservoir in reservoirs]

    def _draw_sample_index(self, frame_count: int) -> int:
        """Reservoir sampling: each frame of an episode is kept with the same probability."""
        return int(frame_count - 1 if frame_count <= self._frames_per_episode else self._rng.integers(frame_count))

    def _find_regions(self, envs: VectorEnv, is_running: np.ndarray) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        """Yield the index and the regions of each running env that shows one."""
        # `unwrapped` has the screens from before flickering and distractors.
        screens = getattr(envs, "unwrapped", envs).render() if self._detect_regions else []
        for env_index in np.flatnonzero(is_running).tolist():
            regions = self._detect_regions(screens[env_index]) if self._detect_regions else {}
            if envs.target_regions is not None and not regions:
                regions = {"target": envs.target_regions[env_index]}
            if any(region.any() for region in regions.values()):
                yield env_index, regions
