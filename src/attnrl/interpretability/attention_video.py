"""From a trained agent to a video of its attention, and a contact sheet."""

from importlib.resources import files
from pathlib import Path

import torch

from attnrl.errors import UserError
from attnrl.inference.agent import TrainedAgent, compute_example_maps
from attnrl.interpretability.maps import select_spatial_maps
from attnrl.interpretability.overlay import save_png
from attnrl.interpretability.panels import PanelRenderer
from attnrl.interpretability.recording import record_agent
from attnrl.interpretability.video import write_video
from attnrl.runtime.seeds import Stream, create_generator, seed_global_generators

PRETRAINED_CHECKPOINT = Path(str(files("attnrl.interpretability") / "assets" / "breakout-dam.ckpt"))

_ATARI_FRAME_RATE = 60  # emulator frames per second
_DEFAULT_FRAME_RATE = 10  # steps per second


def write_attention_video(
    agent: TrainedAgent, video_path: Path, step_count: int, seed: int, with_saliency: bool
) -> Path:
    """Write a video of `step_count` steps and a contact sheet with the same stem, and return the sheet's path.

    `seed` seeds the global generators, from which a user's environment may draw. An image without a spatial map
    implies `with_saliency`.
    """
    env = agent.config.env
    maps = compute_example_maps(agent.network)
    if agent.spec.is_image:
        with_saliency = with_saliency or not select_spatial_maps(maps, agent.spec)
    elif not maps:
        raise UserError(
            f"The observations of {env.id} are vectors, and the network has no attention map to draw. "
            "Use `attnrl eval` or attnrl.load() for this run."
        )
    elif with_saliency:
        raise UserError(f"The observations of {env.id} are vectors, and --saliency needs images. Remove it.")
    torch.set_num_threads(1)  # makes the video independent of the CPU count
    seed_global_generators(create_generator(agent.config.seed, Stream.VISUALIZATION, seed))
    renderer = PanelRenderer(record_agent(agent, step_count, with_saliency))
    frame_rate = _ATARI_FRAME_RATE / env.frame_skip if env.backend == "ale" else _DEFAULT_FRAME_RATE
    write_video(video_path, renderer.render_frame, step_count, frame_rate)
    contact_sheet_path = video_path.with_suffix(".png")
    save_png(renderer.render_contact_sheet(), contact_sheet_path)
    return contact_sheet_path
