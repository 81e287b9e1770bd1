import numpy as np
import pytest
from PIL import Image, ImageColor

from attnrl.envs import EnvSpec
from attnrl.inference.agent import AgentOutput
from attnrl.interpretability.action_charts import create_action_chart
from attnrl.interpretability.canvas import Box, Canvas
from attnrl.interpretability.charts import CHART_BACKGROUND_COLOR, PRIMARY_COLOR, SECONDARY_COLOR, create_weight_chart
from attnrl.networks.distributions import MASKED_LOGIT


def render_chart(chart):
    canvas = Canvas(Image.new("RGB", (400, chart.sheet_height), "white"), 15)
    chart.draw_step(canvas, Box(0, 0, *canvas.image.size), 0)
    return np.asarray(canvas.image)


def render_actions(action, probabilities, logits, **spec_fields):
    output = AgentOutput(np.array(action), np.array(probabilities), np.array(logits), 0, {})
    return render_chart(create_action_chart(EnvSpec((1,), 1, **spec_fields), [output]))


def find_span(row, color):
    """Return the interval that has `color`, in fractions of the plot in the pixels `row` [W, 3]."""

    def find_columns(*colors):
        return np.flatnonzero(np.any([(row == ImageColor.getrgb(color)).all(1) for color in colors], axis=0))

    left = find_columns(CHART_BACKGROUND_COLOR, PRIMARY_COLOR, SECONDARY_COLOR)[0]
    return pytest.approx((find_columns(color)[[0, -1]] - left) / (len(row) - left), abs=0.02)


def test_the_current_step_is_the_rightmost_bar_of_the_map_over_time():
    image = render_chart(create_weight_chart("time", np.array([[0, 0, 0.25, 0.75]])))
    assert find_span(image[50], PRIMARY_COLOR) == [0.75, 1]
    assert find_span(image[140], PRIMARY_COLOR) == [0.5, 1]


def test_a_masked_action_has_no_bar():
    image = render_actions(2, [0.75, 0, 0.25], [1, MASKED_LOGIT, 0], action_names=("a", "b", "c"))
    assert find_span(image[1], SECONDARY_COLOR) == [0, 0.75]
    assert (image[27] == 255).all()
    assert find_span(image[53], PRIMARY_COLOR) == [0, 0.25]


def test_each_dimension_of_a_multi_discrete_action_shows_its_choice():
    fields = {"action_names": ("a", "b"), "action_kind": "multi_discrete", "choice_counts": (2, 4)}
    image = render_actions([1, 2], [0.5, 0.5, 0.4, 0, 0.6, 0], [0] * 6, **fields)
    assert find_span(image[45], PRIMARY_COLOR) == [0.5, 1]
    assert find_span(image[105], PRIMARY_COLOR) == [0.5, 0.75]
    assert find_span(image[105], SECONDARY_COLOR) == [0, 0.25]


def test_many_discrete_actions_share_one_row():
    image = render_actions(25, [0.02] * 50, [0] * 50, action_names=tuple(map(str, range(50))))
    assert find_span(image[1], PRIMARY_COLOR) == [0.5, 0.52]


def test_a_continuous_action_shows_its_distribution_and_the_clipped_sample():
    logits = [0.5, -0.5, np.log(0.25), np.log(0.1)]
    image = render_actions([-0.5, 7], None, logits, action_names=("a", "b"), action_kind="continuous")
    assert find_span(image[1], SECONDARY_COLOR) == [0.625, 0.875]
    assert find_span(image[1], PRIMARY_COLOR) == [0.25, 0.25]
    assert find_span(image[27], PRIMARY_COLOR) == [1, 1]
