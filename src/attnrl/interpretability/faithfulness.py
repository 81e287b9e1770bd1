"""The faithfulness of an attention map: the score with uniform attention, and with parts of the frame occluded."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from attnrl.config.schema import Config
from attnrl.errors import UserError
from attnrl.experience.action_selection import ActionSelector
from attnrl.inference.agent import compute_example_maps, compute_mean_observation
from attnrl.inference.progress import evaluate_with_progress
from attnrl.interpretability.coordinates import MapCoordinates
from attnrl.interpretability.intervals import estimate_mean, validate_episode_count
from attnrl.interpretability.maps import normalize_mass, select_spatial_maps
from attnrl.networks import Network
from attnrl.runtime.seeds import Stream, create_generator

OCCLUDED_FRACTION = 0.2  # of the frame's pixels

_SHIFT_INTERVAL_STEPS = 16  # a mask that moved at every step would hide little from a recurrent network
_CONDITION_LABELS = {
    "intact": "intact",
    "uniform": "uniform attention",
    "most": "most attended occluded",
    "least": "least attended occluded",
    "random": "random regions occluded",
}


class Occlusion:
    """An `Intervention` that replaces `OCCLUDED_FRACTION` of the pixels with those of `background` [C, H, W].

    The spatial maps `map_names` of the intact observation rank the pixels, each with the same total mass. `condition`
    is "most" or "least" for the highest or lowest weights, or "random" for the highest weights after one random
    cyclic shift of all maps.
    """

    def __init__(
        self,
        network: Network,
        map_names: Sequence[str],
        condition: str,
        background: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._spec = network.normalizer.spec
        self._condition = condition
        self._background = background
        self._rng = rng
        maps = select_spatial_maps(compute_example_maps(network), self._spec)
        coordinates = {name: MapCoordinates.from_network(network, maps[name].shape[1:]) for name in map_names}
        self._matrices = {
            name: coordinates[name].compute_upsampling_matrices(*background.shape[1:]) for name in map_names
        }
        self._shift_shape = maps[map_names[0]].shape[1:]  # shifts are in positions of the first map
        self._step_count = 0
        self._shifts = np.zeros((0, 2), int)

    def __call__(self, selector: ActionSelector, observations: np.ndarray) -> np.ndarray:
        maps = select_spatial_maps(selector.compute_output(observations).maps, self._spec)
        if self._condition == "random":
            self._update_shifts(len(observations))
            maps = {name: self._shift_maps(maps[name]) for name in self._matrices}
        # Pixels are ranked, because positions at the edge cover more of them.
        masses = [rows @ normalize_mass(maps[name]) @ columns for name, (rows, columns) in self._matrices.items()]
        masks = self._select_pixels(np.sum(masses, axis=0))
        images = self._spec.unpack_observations(observations).main
        return self._spec.replace_main(observations, np.where(masks[:, None], self._background, images))

    def _update_shifts(self, env_count: int) -> None:
        if self._step_count % _SHIFT_INTERVAL_STEPS == 0 or len(self._shifts) != env_count:
            self._shifts = self._rng.integers(self._shift_shape, size=(env_count, 2))
        self._step_count += 1

    def _shift_maps(self, maps: np.ndarray) -> np.ndarray:
        shifts = (self._shifts * maps.shape[1:] // self._shift_shape).tolist()
        return np.stack([np.roll(weights, shift, (0, 1)) for weights, shift in zip(maps, shifts, strict=True)])

    def _select_pixels(self, masses: np.ndarray) -> np.ndarray:
        """Map [B, H, W] to a boolean mask of the same shape."""
        sort_keys = (masses if self._condition == "least" else -masses).reshape(len(masses), -1)
        pixel_count = round(OCCLUDED_FRACTION * sort_keys.shape[1])
        masks = np.zeros(sort_keys.shape, bool)
        np.put_along_axis(masks, sort_keys.argpartition(pixel_count, axis=1)[:, :pixel_count], True, axis=1)
        return masks.reshape(masses.shape)


def get_testable_maps(network: Network) -> dict[str, Tensor]:
    """Return an example [1, ...] of each map, except those that `attention.equalize` always makes uniform."""
    maps = compute_example_maps(network)
    return {name: weights for name, weights in maps.items() if name not in network.uniform_map_names}


def measure_faithfulness(network: Network, cfg: Config, map_name: str | None = None) -> dict[str, Any]:
    """Test all maps and heads together, or only `map_name`, such as "regions[2]". All conditions use the same seeds."""
    maps = get_testable_maps(network)
    if not maps:
        setting = "attention.equalize=true" if cfg.attention.equalize else f"attention={cfg.attention.name}"
        raise UserError(
            f"A run with {setting} has no attention map to test. Remove --faithfulness, or use a run with attention."
        )
    spec = network.normalizer.spec
    spatial_names = list(select_spatial_maps(maps, spec))
    if map_name is not None:
        if map_name not in (valid_names := dict.fromkeys([*maps, *spatial_names])):
            raise UserError(f"--map {map_name} is not a map of this run. Use one of {', '.join(valid_names)}.")
        spatial_names = list(select_spatial_maps({map_name: maps[map_name]}, spec)) if map_name in maps else [map_name]
    validate_episode_count(cfg.eval.rounds if cfg.eval.round_steps else cfg.eval.episodes)
    interventions: dict[str, Occlusion | None] = {"intact": None, "uniform": None}
    if spatial_names:
        background = compute_mean_observation(network, cfg)
        rng = create_generator(cfg.seed, Stream.VISUALIZATION, cfg.eval.seed)
        for condition in ("most", "least", "random"):
            interventions[condition] = Occlusion(network, spatial_names, condition, background, rng)

    summaries = {}
    for number, (condition, intervention) in enumerate(interventions.items(), 1):
        description = f"{_CONDITION_LABELS[condition]} ({number} of {len(interventions)})"
        network.equalize_attention = (map_name or True) if condition == "uniform" else False
        try:
            evaluation = evaluate_with_progress(network, cfg, description, intervention)
        finally:
            network.equalize_attention = False
        summaries[condition] = {**estimate_mean(evaluation["scores"]), "scores": evaluation["scores"]}
    return {
        "map": map_name or ", ".join(maps),
        "share": OCCLUDED_FRACTION if spatial_names else 0.0,
        "protocol": evaluation["protocol"],
        "conditions": summaries,
    }


def format_faithfulness_table(result: dict[str, Any]) -> str:
    """`result` is the return value of `measure_faithfulness`."""
    title = f"faithfulness of {result['map']}"
    if result["share"]:
        title += f", occluding {result['share']:.0%} of the frame"
    lines = [title, f"{'condition':<24}{'episodes':>9}{'score':>10}   95% interval"]
    for condition, summary in result["conditions"].items():
        interval = f"{summary['low']:.2f} to {summary['high']:.2f}"
        label = _CONDITION_LABELS[condition]
        lines.append(f"{label:<24}{len(summary['scores']):>9}{summary['mean']:>10.2f}   {interval}")
    return "\n".join(lines)
