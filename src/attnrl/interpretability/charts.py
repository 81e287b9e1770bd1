"""Charts of one step: the value, and the maps that are not spatial. All lengths are in pixels."""

from abc import ABC, abstractmethod

import numpy as np

from attnrl.interpretability.canvas import Box, Canvas
from attnrl.interpretability.overlay import SECONDARY_TEXT_COLOR, ColorScale
from attnrl.networks.transformer import TIME_MAP_NAME

PRIMARY_COLOR = "#0072b2"
SECONDARY_COLOR = "#a6cbe3"
REFERENCE_LINE_COLOR = "#c4c4c4"
CHART_BACKGROUND_COLOR = "#f1f1f1"

_VALUE_HISTORY_LENGTH = 120  # in steps


class Chart(ABC):
    caption: str
    legend = ""
    sheet_height = 80  # in a contact sheet

    @abstractmethod
    def draw_step(self, canvas: Canvas, box: Box, step: int) -> None: ...


class ValueChart(Chart):
    """The recent part of `values` [T]."""

    caption = "value"

    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def draw_step(self, canvas: Canvas, box: Box, step: int) -> None:
        left, top, width, height = box
        low, high = float(self._values.min()), float(self._values.max())
        canvas.draw_text(left + width, top - 8, f"{self._values[step]:.2f}", "rs")
        canvas.draw_text(left, top, f"{high:.3g}", "lt", SECONDARY_TEXT_COLOR, 0.75)
        canvas.draw_text(left, top + height, f"{low:.3g}", "ls", SECONDARY_TEXT_COLOR, 0.75)
        canvas.draw_rectangle(left + 52, top, width - 52, height, CHART_BACKGROUND_COLOR)
        recent_values = self._values[max(step - _VALUE_HISTORY_LENGTH, 0) : step + 1]
        x = left + width - 4 - np.arange(len(recent_values))[::-1] * (width - 58) / _VALUE_HISTORY_LENGTH
        y = top + 3 + (height - 6) * (high - recent_values) / (high - low or 1)
        canvas.draw.line(np.stack([x, y], 1).ravel().tolist(), PRIMARY_COLOR, 2)
        canvas.draw.circle((x[-1], y[-1]), 3, PRIMARY_COLOR)


class WeightChart(Chart):
    """A bar for each of `weights` [T, K], with a reference line at the uniform weight."""

    def __init__(self, name: str, weights: np.ndarray) -> None:
        self._scale = ColorScale.from_maps(weights)
        self._bar_heights = self._scale.normalize_weights(weights)
        self.caption = f"attention: {name}"
        self.legend = " to ".join(self._scale.labels)

    def draw_step(self, canvas: Canvas, box: Box, step: int) -> None:
        canvas.draw_rectangle(*box, CHART_BACKGROUND_COLOR)
        bar_heights = self._bar_heights[step]
        draw_columns(canvas, box, bar_heights, [PRIMARY_COLOR] * len(bar_heights))
        if self._scale.uniform_weight:
            y = box.top + box.height * (1 - self._scale.uniform_weight / self._scale.high)
            canvas.draw_rectangle(box.left, y, box.width, 1, REFERENCE_LINE_COLOR)


class TimeChart(WeightChart):
    """The weights are those of the last K steps, oldest first. The axis shows each step's offset from the current."""

    sheet_height = 160

    def draw_step(self, canvas: Canvas, box: Box, step: int) -> None:
        bar_box = box._replace(height=box.height - canvas.font_size)
        super().draw_step(canvas, bar_box, step)
        window_size = self._bar_heights.shape[1]
        max_label_count = max(box.width // (2 * canvas.font_size), 1)
        for lag in range(0, window_size, -(-window_size // max_label_count)):
            x = box.left + box.width * (1 - (lag + 0.5) / window_size)
            y = bar_box.top + bar_box.height
            canvas.draw_rectangle(x, y, 1, 3, SECONDARY_TEXT_COLOR)
            canvas.draw_text(x, y + 4, str(-lag), "mt", SECONDARY_TEXT_COLOR, 0.8)


def create_weight_chart(name: str, weights: np.ndarray) -> WeightChart:
    return TimeChart(f"{name} (0 is now)", weights) if name == TIME_MAP_NAME else WeightChart(name, weights)


def draw_columns(canvas: Canvas, box: Box, fractions: np.ndarray, colors: list[str]) -> None:
    """Draw vertical bars side by side. Their heights are `fractions` of the height of `box`."""
    pitch = box.width / len(fractions)
    width = pitch - 1 if pitch > 6 else max(pitch, 1)
    for index, (fraction, color) in enumerate(zip(fractions.tolist(), colors, strict=True)):
        height = round(fraction * box.height)
        canvas.draw_rectangle(box.left + index * pitch, box.top + box.height - height, width, height, color)
