"""A recording rendered as video frames, and as a contact sheet. All lengths are in pixels."""

import math

import numpy as np
from PIL import Image

from attnrl.interpretability.action_charts import create_action_chart
from attnrl.interpretability.canvas import Box, Canvas
from attnrl.interpretability.charts import Chart, ValueChart, create_weight_chart
from attnrl.interpretability.overlay import SECONDARY_TEXT_COLOR, Overlay, resize_screen
from attnrl.interpretability.recording import Recording

_SCREEN_HEIGHT = 420  # a very wide screen is lower
_MIN_COLUMN_WIDTH = 260  # for a caption
_PADDING = 16

_FRAME_HEADER_HEIGHT = 64
_FRAME_ROW_GAP = 72  # for a colorbar and the next caption
_FRAME_MAX_SINGLE_ROW_LENGTH = 4  # in panels
_FRAME_CHART_WIDTH = 320
_FRAME_CHART_GAP = 36
_FRAME_FONT_SIZE = 15

_SHEET_COLUMN_COUNT = 6
_SHEET_CAPTION_HEIGHT = 52
_SHEET_FONT_SIZE = 26


class PanelRenderer:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        screen_size = self._get_screen(0).size if recording.spec.is_image else (_SCREEN_HEIGHT, _SCREEN_HEIGHT)
        self._column_width = max(screen_size[0], _MIN_COLUMN_WIDTH)
        self._screen_height = screen_size[1]
        self.overlays = {
            caption: Overlay(maps, coordinates, screen_size)
            for caption, (maps, coordinates) in recording.spatial_maps.items()
        }
        outputs = [frame.output for frame in recording.frames]
        self._values = np.array([output.value for output in outputs])
        self._charts: list[Chart] = [create_weight_chart(*item) for item in recording.nonspatial_maps.items()]
        self._charts.append(create_action_chart(recording.spec, outputs))
        self._panel_corners = self._arrange_panels()
        self._chart_boxes = self._arrange_charts([ValueChart(self._values), *self._charts])
        self._frame_background = self._render_frame_background()

    def render_frame(self, step: int) -> Image.Image:
        """Return a video frame: the screen, the screen with each overlay, and the charts."""
        canvas = Canvas(self._frame_background.copy(), _FRAME_FONT_SIZE)
        if self._panel_corners:
            screen = self._get_screen(step)
            panels = [screen, *(overlay.render_step(screen, step) for overlay in self.overlays.values())]
            for panel, corner in zip(panels, self._panel_corners, strict=True):
                canvas.image.paste(panel, corner)
        status = f"step {step}, score {self._recording.frames[step].score:g}"
        canvas.draw_text(_PADDING, _FRAME_HEADER_HEIGHT + self._screen_height + 24, status)
        for chart, box in self._chart_boxes.items():
            chart.draw_step(canvas, box, step)
        return canvas.image

    def render_contact_sheet(self) -> Image.Image:
        """Return evenly spaced steps as columns, with a row for each spatial map and for each chart."""
        spaced_steps = np.linspace(0, len(self._values) - 1, _SHEET_COLUMN_COUNT + 1)[1:]
        steps = np.unique(spaced_steps.round().astype(int)).tolist()
        overlays_height = len(self.overlays) * (self._screen_height + _SHEET_CAPTION_HEIGHT + _PADDING)
        charts_height = sum(chart.sheet_height + _SHEET_CAPTION_HEIGHT for chart in self._charts)
        size = self._get_column_left(max(len(steps), 3)), 76 + overlays_height + charts_height + _PADDING
        canvas = Canvas(Image.new("RGB", size, "white"), _SHEET_FONT_SIZE)
        canvas.draw_text(_PADDING, 40, self._recording.title, font_scale=1.15)

        right = canvas.image.width - _PADDING
        top = 36
        for caption, overlay in self.overlays.items():
            top += _SHEET_CAPTION_HEIGHT + _PADDING
            canvas.draw_text(_PADDING, top - 12, caption)
            colorbar = overlay.render_colorbar(self._column_width, 22)
            canvas.image.paste(colorbar, (right - colorbar.width, top - _SHEET_CAPTION_HEIGHT))
            for column, step in enumerate(steps):
                panel = overlay.render_step(self._get_screen(step), step)
                canvas.image.paste(panel, (self._get_column_left(column), top))
            top += self._screen_height
        top += 40
        for column, step in enumerate(steps):
            label = f"step {step}, value {self._values[step]:.2f}"
            canvas.draw_text(self._get_column_left(column), top - 10, label, "ls", SECONDARY_TEXT_COLOR, 0.9)
        for chart in self._charts:
            top += _SHEET_CAPTION_HEIGHT
            canvas.draw_text(_PADDING, top - 12, chart.caption)
            canvas.draw_text(right, top - 12, chart.legend, "rs", SECONDARY_TEXT_COLOR, 0.85)
            for column, step in enumerate(steps):
                box = Box(self._get_column_left(column), top, self._column_width, chart.sheet_height)
                chart.draw_step(canvas, box, step)
            top += chart.sheet_height
        return canvas.image

    def _get_screen(self, step: int) -> Image.Image:
        return resize_screen(self._recording.get_screen(step), _SCREEN_HEIGHT)

    def _get_column_left(self, column: int) -> int:
        return _PADDING + column * (self._column_width + _PADDING)

    def _arrange_panels(self) -> list[tuple[int, int]]:
        """Return a frame's top left corners of the screen and of each overlay. Many panels form several rows."""
        panel_count = 1 + len(self.overlays) if self._recording.spec.is_image else 0
        row_length = panel_count if panel_count <= _FRAME_MAX_SINGLE_ROW_LENGTH else math.ceil(panel_count**0.5)
        cells = (divmod(index, row_length) for index in range(panel_count))
        row_pitch = self._screen_height + _FRAME_ROW_GAP
        return [(self._get_column_left(column), _FRAME_HEADER_HEIGHT + row * row_pitch) for row, column in cells]

    def _arrange_charts(self, charts: list[Chart]) -> dict[Chart, Box]:
        """Return a frame's box for each chart. The last one, of the actions, gets the remaining height."""
        left, width, bottom = _PADDING, 3 * _FRAME_CHART_WIDTH, _FRAME_HEADER_HEIGHT + _SCREEN_HEIGHT
        if self._panel_corners:
            lefts, tops = zip(*self._panel_corners, strict=True)
            left = max(lefts) + self._column_width + _PADDING
            width = _FRAME_CHART_WIDTH
            bottom = max(bottom, max(tops) + self._screen_height) + _FRAME_CHART_GAP
        *upper_charts, action_chart = charts
        boxes = {}
        top = _FRAME_HEADER_HEIGHT
        for chart in upper_charts:
            boxes[chart] = Box(left, top, width, round(0.7 * chart.sheet_height))
            top += boxes[chart].height + _FRAME_CHART_GAP
        return boxes | {action_chart: Box(left, top, width, max(bottom - top, action_chart.sheet_height // 2))}

    def _render_frame_background(self) -> Image.Image:
        """Return the static elements of a video frame."""
        *_, last_box = self._chart_boxes.values()
        width = last_box.left + last_box.width + _PADDING
        height = max(last_box.top + last_box.height, _FRAME_HEADER_HEIGHT + self._screen_height + 24) + _PADDING
        size = width + width % 2, height + height % 2  # H.264 needs an even width and height
        canvas = Canvas(Image.new("RGB", size, "white"), _FRAME_FONT_SIZE)
        canvas.draw_text(_PADDING, 28, self._recording.title, font_scale=1.2)
        for caption, (left, top) in zip(["screen", *self.overlays], self._panel_corners, strict=False):
            canvas.draw_text(left, top - 8, caption)
            if overlay := self.overlays.get(caption):
                colorbar = overlay.render_colorbar(self._column_width, 14)
                canvas.image.paste(colorbar, (left, top + self._screen_height + 8))
        for chart, box in self._chart_boxes.items():
            canvas.draw_text(box.left, box.top - 8, chart.caption)
            canvas.draw_text(box.left + box.width, box.top - 8, chart.legend, "rs", SECONDARY_TEXT_COLOR, 0.8)
        return canvas.image
