"""The mass of attention and of saliency on the target's true region, compared with that of a uniform map."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from attnrl.config.schema import Config
from attnrl.envs import make_vector_env
from attnrl.envs.watchdog import enforce_env_timeout
from attnrl.errors import UserError
from attnrl.inference.agent import compute_example_maps, compute_mean_observation
from attnrl.inference.evaluation import get_protocol
from attnrl.inference.progress import ProgressBar
from attnrl.interpretability.atari_regions import get_region_detector
from attnrl.interpretability.coordinates import MapCoordinates, RowInterval
from attnrl.interpretability.intervals import estimate_mean, validate_episode_count
from attnrl.interpretability.maps import normalize_mass, select_spatial_maps
from attnrl.interpretability.region_sampling import EpisodeSampler, SampledFrame
from attnrl.interpretability.saliency import PerturbationSaliency
from attnrl.networks import Network
from attnrl.networks.build import build_network
from attnrl.networks.layers import initialize_weights
from attnrl.runtime.seeds import Stream, create_generator

_FRAME_COUNT = 1_000  # sampled from all episodes together
_MAX_CHEAP_CELL_COUNT = 64  # saliency takes one forward pass for each cell of a grid
_ALL_MAPS_CAPTION = "attention: all"


class _MassScorer:
    """Scores the maps of the network at `network_index` of each `SampledFrame`."""

    def __init__(
        self, network: Network, network_index: int, background: np.ndarray | None, visible_rows: RowInterval
    ) -> None:
        self._network = network
        self._network_index = network_index
        self._saliency = None if background is None else PerturbationSaliency(network, background)
        self._visible_rows = visible_rows
        # The mean mass and the mean uniform fraction of each episode, by region name and caption.
        self._episode_means: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)

    def add_episode(self, frames: list[SampledFrame]) -> None:
        scores = defaultdict(list)
        for frame in frames:
            for caption, weights, coordinates in self._compute_maps(frame):
                for region_name, region in frame.regions.items():
                    coverage = coordinates.compute_coverage(region, self._visible_rows)
                    if coverage.any():
                        scores[region_name, caption].append(
                            [np.vdot(normalize_mass(weights), coverage), coverage.mean()]
                        )
        for key, pairs in scores.items():
            self._episode_means[key].append(np.mean(pairs, axis=0))

    def summarize_episodes(self) -> dict[tuple[str, str], dict[str, Any]]:
        return {key: _summarize_masses(np.array(means)) for key, means in self._episode_means.items() if len(means) > 1}

    def _compute_maps(self, frame: SampledFrame) -> Iterator[tuple[str, np.ndarray, MapCoordinates]]:
        maps = frame.maps[self._network_index]
        for name, weights in maps.items():
            coordinates = MapCoordinates.from_network(self._network, weights.shape)
            if len(maps) > 1:
                yield _ALL_MAPS_CAPTION, weights, coordinates
            yield f"attention: {name}", weights, coordinates
        if self._saliency:
            saliency_maps = self._saliency.compute_maps(frame.observation, frame.states[self._network_index])
            for name, weights in saliency_maps.items():
                yield f"saliency: {name}", weights, self._saliency.coordinates


def measure_true_region(network: Network, cfg: Config, with_saliency: bool = True) -> dict[str, Any]:
    """Score each spatial map and head of `network`, and of an untrained network on the same observations.

    Returns:
        `regions[region name][caption]["trained" or "untrained"]`, which has the `mass`, the `uniform` fraction, their
        `ratio` with its bounds `low` and `high`, and the number of `episodes` that show the region.
    """
    episode_count = cfg.eval.episodes
    validate_episode_count(episode_count)
    if not network.normalizer.spec.is_image:
        raise UserError(f"The observations of {cfg.env.id} are vectors, and --true-region needs images. Remove it.")
    if not (get_region_detector(cfg.env) or _has_target_regions(cfg)):
        raise UserError(
            f'env.id={cfg.env.id} has no true region. Return a mask as info["target_region"] from reset and step, '
            "or use Pong or Breakout."
        )
    torch.set_num_threads(1)  # makes the result independent of the CPU count
    networks = {"trained": network, "untrained": _create_untrained_network(network, cfg)}
    sampler = EpisodeSampler(list(networks.values()), cfg, math.ceil(_FRAME_COUNT / episode_count))
    regions: dict[str, dict[str, dict[str, Any]]] = {}
    with (
        ProgressBar("true region", episode_count, "episodes") as progress,
        enforce_env_timeout(cfg.trainer.worker_timeout_seconds),
    ):
        background = compute_mean_observation(network, cfg) if with_saliency else None
        scorers = {
            label: _MassScorer(scored_network, index, background, sampler.visible_rows)
            for index, (label, scored_network) in enumerate(networks.items())
        }
        step_counts = itertools.count(1)

        def show_step_count() -> None:  # a batch of episodes completes at once, which may take minutes
            progress.set_postfix_str(f"{next(step_counts):,} vector steps", refresh=False)
            progress.update(0)

        for frames in sampler.sample_episodes(show_step_count):
            for scorer in scorers.values():
                scorer.add_episode(frames)
            progress.update()
    for label, scorer in scorers.items():
        for (region_name, caption), summary in scorer.summarize_episodes().items():
            regions.setdefault(region_name, {}).setdefault(caption, {})[label] = summary
    return {"protocol": get_protocol(cfg), "regions": dict(sorted(regions.items()))}


def get_cheap_true_region_options(network: Network, cfg: Config) -> dict[str, bool] | None:
    """Return the options with which `measure_true_region` costs about one evaluation, or None if there are none."""
    spec = network.normalizer.spec
    with_saliency = spec.is_grid and math.prod(spec.input_shape[1:]) <= _MAX_CHEAP_CELL_COUNT
    has_maps = with_saliency or select_spatial_maps(compute_example_maps(network), spec)
    is_cheap = has_maps and cfg.eval.episodes > 1 and cfg.env.backend != "ale" and _has_target_regions(cfg)
    return {"with_saliency": with_saliency} if is_cheap else None


def format_true_region_table(result: dict[str, Any]) -> str:
    """`result` is the return value of `measure_true_region`."""
    if not result["regions"]:
        return "true region: fewer than 2 episodes show one"
    rows = [("region", "map", "mass", "uniform", "times uniform (95% interval)", "untrained network")]
    for region_name, summaries in result["regions"].items():
        for caption, summary in summaries.items():
            trained, untrained = summary["trained"], summary["untrained"]
            fractions = f"{trained['mass']:.2%}", f"{trained['uniform']:.2%}"
            rows.append((region_name, caption, *fractions, _format_ratio(trained), _format_ratio(untrained)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def get_true_region_summary(result: dict[str, Any]) -> dict[str, float]:
    """Return the ratios of all attention maps together and of the policy's saliency, by column title."""
    ratios: dict[str, float] = {}
    for region_name, summaries in result["regions"].items():
        for caption, summary in summaries.items():  # the first caption of each kind is the one to summarize
            kind = caption.partition(":")[0]
            ratios.setdefault(f"{region_name}: {kind}", summary["trained"]["ratio"])
            ratios.setdefault(f"{region_name}: untrained {kind}", summary["untrained"]["ratio"])
    return ratios


def _has_target_regions(cfg: Config) -> bool:
    with enforce_env_timeout(cfg.trainer.worker_timeout_seconds), make_vector_env(cfg.env, [0]) as envs:
        return envs.target_regions is not None


def _create_untrained_network(network: Network, cfg: Config) -> Network:
    """Return newly initialized weights with the normalizer of `network`, as at the start of training."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(create_generator(cfg.seed, Stream.WEIGHTS).integers(2**63))
        untrained_network = build_network(cfg, network.normalizer.spec)
        initialize_weights(untrained_network)
    untrained_network.normalizer.load_state_dict(network.normalizer.state_dict())
    return untrained_network.requires_grad_(False)


def _summarize_masses(episode_means: np.ndarray) -> dict[str, Any]:
    """`episode_means` [episodes, 2] are masses and uniform fractions. The ratio's interval is by the delta method."""
    masses, uniform_fractions = episode_means.T
    mass, uniform = episode_means.mean(0).tolist()
    ratio = mass / uniform
    interval = estimate_mean((ratio + (masses - ratio * uniform_fractions) / uniform).tolist())
    bounds = {"low": max(interval["low"], 0), "high": interval["high"]}
    return {"mass": mass, "uniform": uniform, "ratio": ratio, **bounds, "episodes": len(masses)}


def _format_ratio(summary: dict[str, Any]) -> str:
    return "{ratio:.2f} ({low:.2f} to {high:.2f})".format_map(summary)
