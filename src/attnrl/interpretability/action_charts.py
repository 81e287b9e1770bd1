"""Charts of the policy and the selected action at one step, for each kind of action. All lengths are in pixels."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from attnrl.envs import EnvSpec
from attnrl.inference.agent import AgentOutput
from attnrl.interpretability.canvas import Box, Canvas
from attnrl.interpretability.charts import (
    CHART_BACKGROUND_COLOR,
    PRIMARY_COLOR,
    REFERENCE_LINE_COLOR,
    SECONDARY_COLOR,
    Chart,
    draw_columns,
)
from attnrl.interpretability.overlay import SECONDARY_TEXT_COLOR, TEXT_COLOR
from attnrl.networks.distributions import MASKED_LOGIT

_MAX_ROW_COUNT = 24  # of discrete actions; the labels of more would be illegible
_MAX_SHEET_HEIGHT = 480


class _ActionChart(Chart):
    """Rows of a label and a plot."""

    caption = "action probabilities"
    legend = "dark: selected"
    max_row_height = 26

    def __init__(self, spec: EnvSpec, outputs: Sequence[AgentOutput], labels: Sequence[str]) -> None:
        self._spec = spec
        self._outputs = outputs
        self._labels = labels
        self.sheet_height = min(self.max_row_height * len(labels), _MAX_SHEET_HEIGHT)

    def draw_step(self, canvas: Canvas, box: Box, step: int) -> None:
        row_height = min(box.height / len(self._labels), self.max_row_height)
        font_scale = min(max(0.72 * row_height / canvas.font_size, 0.3), 0.85)
        text_width = max(canvas.measure_text(label, font_scale) for label in self._labels)
        label_width = round(min(text_width + 8, 0.6 * box.width))
        plot_height = max(round(0.8 * row_height), 1)
        for row, label in enumerate(self._labels):
            plot_box = Box(
                box.left + label_width, round(box.top + row * row_height), box.width - label_width, plot_height
            )
            color = self._draw_row(canvas, plot_box, self._outputs[step], row)
            canvas.draw_text(box.left, plot_box.top + plot_height / 2, label, "lm", color, font_scale)

    @abstractmethod
    def _draw_row(self, canvas: Canvas, box: Box, output: AgentOutput, row: int) -> str:
        """Draw the plot, and return the color of its label."""


class _DiscreteChart(_ActionChart):
    """A row for each action. That of a masked action is empty."""

    def _draw_row(self, canvas: Canvas, box: Box, output: AgentOutput, row: int) -> str:
        assert output.probabilities is not None
        if output.logits[row] == MASKED_LOGIT:
            return REFERENCE_LINE_COLOR
        is_selected = row == output.action
        canvas.draw_rectangle(*box, CHART_BACKGROUND_COLOR)
        bar_color = PRIMARY_COLOR if is_selected else SECONDARY_COLOR
        canvas.draw_rectangle(box.left, box.top, box.width * output.probabilities[row], box.height, bar_color)
        return TEXT_COLOR if is_selected else SECONDARY_TEXT_COLOR


class _MultiDiscreteChart(_ActionChart):
    """A row for each dimension, with a vertical bar for each choice. The bars are relative to the row's highest."""

    max_row_height = 60

    def _draw_row(self, canvas: Canvas, box: Box, output: AgentOutput, row: int) -> str:
        assert output.probabilities is not None
        probabilities = np.split(output.probabilities, np.cumsum(self._spec.choice_counts))[row]
        selected = np.atleast_1d(output.action)[row]
        colors = [PRIMARY_COLOR if choice == selected else SECONDARY_COLOR for choice in range(len(probabilities))]
        canvas.draw_rectangle(*box, CHART_BACKGROUND_COLOR)
        draw_columns(canvas, box, probabilities / probabilities.max(), colors)
        return TEXT_COLOR


class _ContinuousChart(_ActionChart):
    """A row for each dimension, which spans its bounds."""

    caption = "actions"
    legend = "dark: sample, light: mean ± std"

    def _draw_row(self, canvas: Canvas, box: Box, output: AgentOutput, row: int) -> str:
        mean, log_std = output.logits.reshape(2, -1)[:, row]
        values = np.array([mean - np.exp(log_std), mean + np.exp(log_std), 0, output.action[row]])
        low, high, center, sample = (box.left + (values.clip(-1, 1) + 1) / 2 * (box.width - 4)).tolist()
        canvas.draw_rectangle(*box, CHART_BACKGROUND_COLOR)
        canvas.draw_rectangle(low, box.top, high - low + 4, box.height, SECONDARY_COLOR)
        canvas.draw_rectangle(center + 2, box.top, 1, box.height, SECONDARY_TEXT_COLOR)
        canvas.draw_rectangle(sample, box.top, 4, box.height, PRIMARY_COLOR)
        return TEXT_COLOR


def create_action_chart(spec: EnvSpec, outputs: Sequence[AgentOutput]) -> Chart:
    if spec.action_kind == "discrete" and spec.action_count > _MAX_ROW_COUNT:
        return _MultiDiscreteChart(spec, outputs, [f"0 to {spec.action_count - 1}"])
    chart_classes: dict[str, type[_ActionChart]] = {
        "discrete": _DiscreteChart,
        "multi_discrete": _MultiDiscreteChart,
        "continuous": _ContinuousChart,
    }
    return chart_classes[spec.action_kind](spec, outputs, spec.action_names)
