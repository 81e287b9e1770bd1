"""Figures with several subplots. Margins are set in inches, as Matplotlib's layout engine is slow with many axes."""

from collections.abc import Mapping, Sequence
from math import ceil

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from attnrl.reporting.formats import to_printable
from attnrl.reporting.style import LineStyle

_MAX_COLUMN_COUNT = 4
_TICK_STEPS = 1, 2, 2.5, 5, 10

# In inches.
_PAGE_WIDTH = 7.0  # the text width of a two-column paper
_CHARACTER_WIDTH = 0.068  # slightly above the mean
_MIN_LEFT_MARGIN = 0.6
_RIGHT_MARGIN = 0.16
_BOTTOM_MARGIN = 0.42
_ROW_GAP = 0.55


def create_subplots(
    titles: Sequence[str],
    x_label: str,
    axes_height: float,
    left_margin: float = _MIN_LEFT_MARGIN,
    legend: Mapping[str, LineStyle] | None = None,
) -> tuple[Figure, list[Axes]]:
    """Return a figure with one subplot for each of `titles`, and `legend` above them."""
    column_count = ceil(len(titles) / ceil(len(titles) / _MAX_COLUMN_COUNT))
    row_count = ceil(len(titles) / column_count)
    column_gap = 0.45 if legend else 0.25
    entry_widths = [0.36 + _CHARACTER_WIDTH * len(label) for label in legend or []]
    max_entry_width = max(entry_widths, default=1)
    width = max(
        _PAGE_WIDTH if column_count > 1 else _PAGE_WIDTH / 2,
        left_margin + 1.3 * column_count,
        max_entry_width,
        left_margin + _CHARACTER_WIDTH * len(x_label) + 0.3,
    )
    legend_row_count = 1 if 0 < sum(entry_widths) <= width else ceil(len(entry_widths) / int(width / max_entry_width))
    title_height = 0.16 if any(titles) else 0
    top_margin = 0.12 + title_height + 0.18 * legend_row_count
    height = top_margin + row_count * axes_height + (row_count - 1) * _ROW_GAP + _BOTTOM_MARGIN
    axes_width = (width - left_margin - _RIGHT_MARGIN - (column_count - 1) * column_gap) / column_count

    figure = Figure((width, height))
    for index, title in enumerate(titles):
        row, column = divmod(index, column_count)
        left = left_margin + column * (axes_width + column_gap)
        bottom = height - top_margin - axes_height - row * (axes_height + _ROW_GAP)
        axes = figure.add_axes((left / width, bottom / height, axes_width / width, axes_height / height))
        axes.set_title(to_printable(title))
        axes.set_xlabel(to_printable(x_label) if index >= len(titles) - column_count else "")
        axes.xaxis.set_major_locator(MaxNLocator(4 if column_count > 2 else 5, steps=_TICK_STEPS))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=_TICK_STEPS))
    if legend:
        handles = [
            Line2D([], [], color=style.color, linestyle=style.dash_pattern, linewidth=2) for style in legend.values()
        ]
        figure.legend(
            handles, map(to_printable, legend), loc="upper center", ncols=ceil(len(legend) / legend_row_count)
        )
    return figure, figure.axes


def create_categorical_subplots(
    titles: Sequence[str], x_label: str, variants: Sequence[str]
) -> tuple[Figure, list[Axes]]:
    """Return subplots whose y coordinate is the index in `variants`."""
    left_margin = max(0.2 + _CHARACTER_WIDTH * max(map(len, variants)), _MIN_LEFT_MARGIN)
    figure, subplots = create_subplots(titles, x_label, 0.25 + 0.17 * len(variants), left_margin)
    for axes in subplots:
        labels = list(map(to_printable, variants)) if is_in_first_column(axes, subplots) else []
        axes.set_yticks(range(len(labels)), labels, fontsize=8)
        axes.set_ylim(len(variants) - 0.4, -0.6)
        axes.tick_params(axis="y", length=0)
        axes.grid(False, axis="y")
    return figure, subplots


def is_in_first_column(axes: Axes, subplots: Sequence[Axes]) -> bool:
    return axes.get_position().x0 == subplots[0].get_position().x0
