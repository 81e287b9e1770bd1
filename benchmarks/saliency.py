"""The CPU time and the error of sparse saliency, against a forward pass for each perturbed image.

Usage: python benchmarks/saliency.py [STEP_INTERVAL]. It uses 600 steps of the pretrained agent, and one thread.
"""

import sys
import time

import numpy as np
import torch

import attnrl
from attnrl.inference.agent import compute_mean_observation
from attnrl.interpretability.attention_video import PRETRAINED_CHECKPOINT
from attnrl.interpretability.saliency import PerturbationSaliency
from attnrl.networks import ConvEncoder

STEP_COUNT = 600


class DenseEncoder(ConvEncoder):
    """Saliency runs a subclass on whole images, because it may override `forward`."""


def main(step_interval: int = 1) -> None:
    torch.set_num_threads(1)
    agent = attnrl.load(PRETRAINED_CHECKPOINT)
    background = compute_mean_observation(agent.network, agent.config)
    methods = {"sparse": PerturbationSaliency(agent.network, background)}
    agent.network.encoder.__class__ = DenseEncoder
    methods["dense"] = PerturbationSaliency(agent.network, background)
    seconds: dict[str, list[float]] = {name: [] for name in methods}
    errors = []
    with agent.games() as envs:
        for step in range(STEP_COUNT):
            if step % step_interval == 0:
                maps = {}
                for name, saliency in methods.items():
                    start_time = time.process_time()
                    maps[name] = saliency.compute_maps(envs.observations[0], agent.get_recurrent_state())
                    seconds[name].append(time.process_time() - start_time)
                errors += [abs(maps["sparse"][key] - dense).max() / dense.max() for key, dense in maps["dense"].items()]
            agent.reset(envs.step(agent.act(envs.observations).action).ended)
    for name, step_seconds in seconds.items():
        print(f"{name}: {1000 * np.mean(step_seconds):.1f} ms per step")
    print(f"largest error of a map, relative to its maximum: mean {np.mean(errors):.1%}, at most {max(errors):.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
