"""A recording of an agent. It is complete before rendering starts, so that all frames use one color scale."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from attnrl.envs import EnvSpec
from attnrl.inference.agent import AgentOutput, TrainedAgent, compute_mean_observation
from attnrl.inference.progress import ProgressBar
from attnrl.interpretability.coordinates import MapCoordinates
from attnrl.interpretability.maps import select_nonspatial_maps, select_spatial_maps
from attnrl.interpretability.saliency import PerturbationSaliency


class RecordedFrame(NamedTuple):
    compressed_screen: bytes  # the raw screens of a long recording would take gigabytes
    score: float  # of the current episode, before this step
    output: AgentOutput


@dataclass
class Recording:
    title: str
    spec: EnvSpec
    screen_shape: tuple[int, ...]  # [H, W, 3]; vector observations have an empty screen
    frames: list[RecordedFrame]
    spatial_maps: dict[str, tuple[np.ndarray, MapCoordinates]]  # [T, h, w], by caption
    nonspatial_maps: dict[str, np.ndarray]  # [T, K], by name

    def get_screen(self, step: int) -> np.ndarray:
        pixels = zlib.decompress(self.frames[step].compressed_screen)
        return np.frombuffer(pixels, np.uint8).reshape(self.screen_shape)


def record_agent(agent: TrainedAgent, step_count: int, with_saliency: bool) -> Recording:
    """Record `step_count` steps, across episodes."""
    cfg = agent.config
    network = agent.network
    spec = agent.spec
    saliency = PerturbationSaliency(network, compute_mean_observation(network, cfg)) if with_saliency else None
    frames: list[RecordedFrame] = []
    saliency_by_step = []
    score = 0.0
    with agent.games(render=spec.is_image) as env, ProgressBar("recording", step_count, "steps") as progress:
        for _ in range(step_count):
            screen = env.render()[0] if spec.is_image else np.zeros((0, 0, 3), np.uint8)
            if saliency:
                saliency_by_step.append(saliency.compute_maps(env.observations[0], agent.get_recurrent_state()))
            output = agent.act(env.observations[0])
            frames.append(RecordedFrame(zlib.compress(screen.tobytes(), 1), score, output))
            step = env.step(output.action[None])
            score = 0.0 if step.ended[0] else score + float(step.reward[0])
            agent.reset(step.ended)
            progress.update()

    attention_maps = _stack_maps([frame.output.attention for frame in frames])
    spatial_maps = {
        f"attention: {name}": (weights, MapCoordinates.from_network(network, weights.shape[1:]))
        for name, weights in select_spatial_maps(attention_maps, spec).items()
    }
    if saliency:
        for name, weights in _stack_maps(saliency_by_step).items():
            spatial_maps[f"saliency: {name}"] = weights, saliency.coordinates
    title = f"{cfg.env.id}, attention={cfg.attention.name}, after {agent.env_steps:,} steps"
    return Recording(title, spec, screen.shape, frames, spatial_maps, select_nonspatial_maps(attention_maps, spec))


def _stack_maps(maps_by_step: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Return each map with a leading time axis."""
    return {name: np.stack([maps[name] for maps in maps_by_step]) for name in maps_by_step[0]}
