"""A short video of the trained agent, for W&B. It is small, so that it is cheap and several fit side by side."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from lightning import Callback
from PIL import Image, ImageDraw

from attnrl.algorithms.common.module import AlgorithmModule
from attnrl.inference.agent import TrainedAgent
from attnrl.interpretability.overlay import TEXT_COLOR, Overlay, load_font, resize_screen
from attnrl.interpretability.recording import Recording, record_agent
from attnrl.interpretability.video import FrameRenderer, write_video
from attnrl.loggers.session import LoggerSession
from attnrl.loggers.wandb_content import find_media, get_video_path
from attnrl.loggers.wandb_settings import uses_wandb
from attnrl.runtime.seeds import Stream, create_generator, isolate_global_generators
from attnrl.runtime.signals import StopRequest
from attnrl.storage.run_directory import RunDirectory

log = logging.getLogger(__name__)

_STEP_COUNT = 150
_FRAME_RATE = 15  # in steps per second, which is real time on Atari
_MAX_MAP_COUNT = 4

# In pixels. H.264 needs an even width and height.
_SCREEN_HEIGHT = 210
_TEXT_HEIGHT = 18
_PADDING = 4
_FONT_SIZE = 12


class AttentionVideoCallback(Callback):
    """Writes pictures/step=N.mp4 when training is complete. It follows the final checkpoint, and never raises."""

    def __init__(
        self, run: RunDirectory, module: AlgorithmModule, logger: LoggerSession, stop_request: StopRequest
    ) -> None:
        self._run = run
        self._module = module
        self._logger = logger
        self._stop_request = stop_request
        for (_, env_steps), path in find_media(run).items():
            if path.suffix == ".mp4" and env_steps > module.env_steps:  # its weights were rolled back
                path.unlink()

    def on_train_end(self, *_: Any) -> None:
        module = self._module
        is_enabled = uses_wandb(module.cfg.logger) and module.cfg.logger.log_video and module.spec.is_image
        if not is_enabled or self._stop_request.signal_number:
            return
        path = get_video_path(self._run, module.env_steps)
        try:
            self._write_video(path)
        except Exception as error:
            log.warning("The run continues without a video. logger.log_video=false skips it. Cause: %s", error)
        else:
            self._logger.log_video(path, module.env_steps)

    def _write_video(self, path: Path) -> None:
        module = self._module
        agent = TrainedAgent(module.network, module.cfg, module.env_steps, self._run.path)
        rng = create_generator(module.cfg.seed, Stream.VISUALIZATION)
        # The evaluation follows, so the generators and the thread count are restored.
        with torch.random.fork_rng(devices=[]), isolate_global_generators(rng), ExitStack() as cleanup:
            cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)  # for one observation, synchronization costs more than threads save
            recording = record_agent(agent, _STEP_COUNT, with_saliency=False)
        write_video(path, _create_frame_renderer(recording), _STEP_COUNT, _FRAME_RATE)


def _create_frame_renderer(recording: Recording) -> FrameRenderer:
    """A frame has a panel for each spatial map, or the plain screen if there is none."""
    screen_size = resize_screen(recording.get_screen(0), _SCREEN_HEIGHT).size
    spatial_maps = dict(list(recording.spatial_maps.items())[:_MAX_MAP_COUNT])
    overlays = [Overlay(maps, coordinates, screen_size) for maps, coordinates in spatial_maps.values()]
    captions = list(spatial_maps) or ["no spatial attention"]
    column_width = screen_size[0] + screen_size[0] % 2 + _PADDING
    background = Image.new("RGB", (len(captions) * column_width + _PADDING, _SCREEN_HEIGHT + 2 * _TEXT_HEIGHT), "white")
    font = load_font(_FONT_SIZE)
    for column, caption in enumerate(captions):
        ImageDraw.Draw(background).text((_PADDING + column * column_width, 0), caption, TEXT_COLOR, font)

    def render_frame(step: int) -> Image.Image:
        frame = background.copy()
        screen = resize_screen(recording.get_screen(step), _SCREEN_HEIGHT)
        for column, panel in enumerate([overlay.render_step(screen, step) for overlay in overlays] or [screen]):
            frame.paste(panel, (_PADDING + column * column_width, _TEXT_HEIGHT))
        score_text = f"score {recording.frames[step].score:g}"
        ImageDraw.Draw(frame).text((_PADDING, _TEXT_HEIGHT + _SCREEN_HEIGHT), score_text, TEXT_COLOR, font)
        return frame

    return render_frame
