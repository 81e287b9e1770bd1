"""Images of the attention during training. All use the same rollout of a random policy, so they are comparable."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import Callback
from PIL import Image

from attnrl.algorithms.common.module import AlgorithmModule
from attnrl.envs import make_vector_env
from attnrl.inference.agent import compute_example_maps
from attnrl.interpretability.canvas import Box, Canvas
from attnrl.interpretability.charts import create_weight_chart
from attnrl.interpretability.coordinates import MapCoordinates
from attnrl.interpretability.maps import select_nonspatial_maps, select_spatial_maps
from attnrl.interpretability.overlay import SECONDARY_TEXT_COLOR, Overlay, resize_screen, save_png
from attnrl.loggers.session import LoggerSession
from attnrl.networks.transformer import TIME_MAP_NAME
from attnrl.runtime.seeds import Stream, create_generator, draw_env_seeds, isolate_global_generators
from attnrl.runtime.signals import StopRequest
from attnrl.storage.run_directory import RunDirectory

_SKIPPED_FRAME_COUNT = 9  # the start of an episode is mostly static, and the recurrent state is still empty
_FRAME_COUNT = 5
_FRAME_INTERVAL_STEPS = 7

# In pixels.
_SCREEN_HEIGHT = 140
_MIN_COLUMN_WIDTH = 80  # the captions need five such columns
_TIME_CHART_HEIGHT = 80
_CAPTION_HEIGHT = 32
_PADDING = 4
_FONT_SIZE = 12


class _ReferenceRollout(NamedTuple):
    observations: torch.Tensor  # [T, 1, ...]
    episode_start: torch.Tensor  # [T, 1]
    screens: list[Image.Image]  # one at the end of each `_FRAME_INTERVAL_STEPS`; none for vector observations


class AttentionImageCallback(Callback):
    """Writes pictures/step=N.png at each multiple of `logger.picture_every_steps`, and when training is complete."""

    def __init__(
        self, run: RunDirectory, module: AlgorithmModule, logger: LoggerSession, stop_request: StopRequest
    ) -> None:
        self._output_directory = run.path / "pictures"
        self._module = module
        self._logger = logger
        self._stop_request = stop_request
        maps = compute_example_maps(module.network)
        has_drawn_map = TIME_MAP_NAME in maps or select_spatial_maps(maps, module.spec)
        self._interval_steps = module.cfg.logger.picture_every_steps if has_drawn_map else None
        self._previous_env_steps = module.env_steps
        self._delete_stale_images()

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        interval = self._interval_steps
        env_steps = self._module.env_steps
        if interval and env_steps // interval > self._previous_env_steps // interval and not trainer.should_stop:
            self._write_image()
        self._previous_env_steps = env_steps

    def on_train_end(self, *_: Any) -> None:
        if self._interval_steps and not self._stop_request.signal_number:
            self._write_image()

    def _delete_stale_images(self) -> None:
        """Delete the images from after the restored checkpoint, whose weights no longer exist."""
        for path in self._output_directory.glob("step=*.png"):
            if (step := path.stem.removeprefix("step=")).isdigit() and int(step) > self._module.env_steps:
                path.unlink()

    def _write_image(self) -> None:
        env_steps = self._module.env_steps
        rng = create_generator(self._module.cfg.seed, Stream.VISUALIZATION)
        # A user's network or environment may draw random numbers.
        with torch.no_grad(), torch.random.fork_rng(devices=[]), isolate_global_generators(rng):
            image = self._render_image()
        save_png(image, self._output_directory / f"step={env_steps}.png")
        self._logger.log_image("attention", np.asarray(image), env_steps)

    def _compute_maps(self) -> dict[str, np.ndarray]:
        """Return each map [`_FRAME_COUNT`, ...] at the last frames of the reference rollout."""
        network = self._module.network
        rollout = self._reference_rollout
        state = network.get_initial_state(1)
        maps_by_frame = []
        for observations, episode_start in zip(
            rollout.observations.split(_FRAME_INTERVAL_STEPS),
            rollout.episode_start.split(_FRAME_INTERVAL_STEPS),
            strict=True,
        ):
            output = network(observations, state, episode_start)
            state = output.state
            maps_by_frame.append(output.maps)
        return {name: torch.cat([maps[name] for maps in maps_by_frame[-_FRAME_COUNT:]]).numpy() for name in output.maps}

    def _render_image(self) -> Image.Image:
        """Return a row of frames for each spatial map or head, and for the map over time."""
        maps = self._compute_maps()
        spatial_maps = select_spatial_maps(maps, self._module.spec)
        rows = [self._render_overlay_row(name, weights) for name, weights in spatial_maps.items()]
        if (time_map := select_nonspatial_maps(maps, self._module.spec).get(TIME_MAP_NAME)) is not None:
            rows.append(self._render_time_row(time_map))
        return Image.fromarray(np.concatenate([np.asarray(row) for row in rows]))

    def _render_overlay_row(self, name: str, weights: np.ndarray) -> Image.Image:
        screens = self._reference_rollout.screens
        overlay = Overlay(
            weights, MapCoordinates.from_network(self._module.network, weights.shape[1:]), screens[0].size
        )
        canvas, boxes = self._create_row(name, screens[0].height)
        for step, (screen, box) in enumerate(zip(screens, boxes, strict=True)):
            canvas.image.paste(overlay.render_step(screen, step), (box.left, box.top))
        colorbar = overlay.render_colorbar(2 * box.width + _PADDING, _FONT_SIZE)
        canvas.image.paste(colorbar, (boxes[-2].left, box.height + 2 * _PADDING))
        return canvas.image

    def _render_time_row(self, weights: np.ndarray) -> Image.Image:
        chart = create_weight_chart(TIME_MAP_NAME, weights)
        canvas, boxes = self._create_row(chart.caption.removeprefix("attention: "), _TIME_CHART_HEIGHT)
        for step, box in enumerate(boxes):
            chart.draw_step(canvas, box, step)
        canvas.draw_text(box.left + box.width, box.height + 2 * _PADDING, chart.legend, "ra", SECONDARY_TEXT_COLOR)
        return canvas.image

    def _create_row(self, name: str, height: int) -> tuple[Canvas, list[Box]]:
        """Return a canvas with the caption of the map `name`, and a box for each frame."""
        screens = self._reference_rollout.screens
        width = max(screens[0].width, _MIN_COLUMN_WIDTH) if screens else _SCREEN_HEIGHT
        size = _FRAME_COUNT * (width + _PADDING) + _PADDING, height + _CAPTION_HEIGHT + _PADDING
        canvas = Canvas(Image.new("RGB", size, "white"), _FONT_SIZE)
        canvas.draw_text(_PADDING, height + 2 * _PADDING, f"{name}, after {self._module.env_steps:,} steps", "la")
        return canvas, [
            Box(_PADDING + step * (width + _PADDING), _PADDING, width, height) for step in range(_FRAME_COUNT)
        ]

    @cached_property
    def _reference_rollout(self) -> _ReferenceRollout:
        cfg = self._module.cfg
        rng = create_generator(cfg.seed, Stream.VISUALIZATION)
        observations, episode_start, screens = [], [], []
        is_image = self._module.spec.is_image
        with make_vector_env(cfg.env, draw_env_seeds(rng, 1, for_evaluation=True), render=is_image) as env:
            for frame_index in range(-_SKIPPED_FRAME_COUNT, _FRAME_COUNT):
                for _ in range(_FRAME_INTERVAL_STEPS):
                    episode_start.append(env.step(env.spec.sample_actions(rng, env.observations)).ended)
                    observations.append(env.observations)
                if frame_index >= 0 and is_image:
                    screens.append(resize_screen(env.render()[0], _SCREEN_HEIGHT))
        return _ReferenceRollout(
            torch.as_tensor(np.stack(observations)), torch.as_tensor(np.stack(episode_start)), screens
        )
