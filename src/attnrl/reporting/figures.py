"""The figures of one comparison."""

import io
from collections.abc import Iterator, Mapping
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from attnrl.analysis.comparison import Comparison
from attnrl.analysis.curves import AXIS_COLUMNS, BIN_COUNT, average_curves
from attnrl.analysis.references import get_metric_title, get_random_scores
from attnrl.analysis.statistics import Estimate, compute_standard_error
from attnrl.analysis.study import Suite
from attnrl.reporting.formats import to_printable
from attnrl.reporting.layout import create_categorical_subplots, create_subplots, is_in_first_column
from attnrl.reporting.style import MAX_PLOTTED_VARIANTS, RC_PARAMS, LineStyle

type _Styles = Mapping[str, LineStyle]  # by variant

_REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "#555555", "linewidth": 0.7, "linestyle": (0, (2, 2)), "zorder": 1}


class Plot(NamedTuple):
    """A rendered figure."""

    name: str  # the stem of its file names
    title: str
    caption: str
    png: bytes
    pdf: bytes
    width_inches: float


class _CaptionedFigure(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure


def render_plots(comparison: Comparison, line_styles: _Styles) -> list[Plot]:
    variants = comparison.suite.variants
    styles = {variant: line_styles[variant] for variant in islice(variants, MAX_PLOTTED_VARIANTS)}
    note = f" It shows the first {len(styles)} of {len(variants)} variants." if len(styles) < len(variants) else ""
    with matplotlib.style.context(["default", RC_PARAMS]):
        figures = [*_create_curve_figures(comparison.suite, styles), *_create_score_figures(comparison, styles)]
        return [
            Plot(
                name,
                title,
                caption + note,
                _encode_figure(figure, "png"),
                _encode_figure(figure, "pdf"),
                figure.get_figwidth(),
            )
            for name, title, caption, figure in figures
        ]


def _encode_figure(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, metadata={"CreationDate": None} if file_format == "pdf" else None)
    return buffer.getvalue()


def _create_curve_figures(suite: Suite, styles: _Styles) -> Iterator[_CaptionedFigure]:
    caption = f"Training episodes, averaged in {BIN_COUNT} bins of total_steps: mean ± standard error over seeds."
    if any(run.is_stopped_early for run in suite.runs):
        caption += " A curve ends where the first of its seeds stopped."
    metrics = {name for run in suite.runs for name in run.curves}.difference(AXIS_COLUMNS)
    if "score" in metrics:
        note = " The dotted line is the random policy." if suite.is_atari else ""
        figure = _plot_curves(suite, styles, "env_steps", "score")
        yield _CaptionedFigure("score-by-steps", "Learning curves", caption + note, figure)
        time_caption = "The same curves over wall-clock time. Each ends with its fastest seed."
        figure = _plot_curves(suite, styles, "seconds", "score")
        yield _CaptionedFigure("score-by-time", "Learning curves over time", time_caption, figure)
    if run_count := sum(bool(run.eval_curve) for run in suite.runs):
        eval_caption = "Evaluation episodes every eval.every_steps: mean ± standard error over seeds."
        if run_count < len(suite.runs):
            eval_caption += f" Only {run_count:,} of {len(suite.runs):,} runs have them."
        figure = _plot_curves(suite, styles, "env_steps", "score", is_evaluation=True)
        yield _CaptionedFigure("evaluation-by-steps", "Evaluation curves", eval_caption, figure)
    for metric in sorted(metrics - {"score"}):
        figure = _plot_curves(suite, styles, "env_steps", metric)
        yield _CaptionedFigure(f"{metric}-by-steps", get_metric_title(metric), caption, figure)


def _create_score_figures(comparison: Comparison, styles: _Styles) -> Iterator[_CaptionedFigure]:
    caption = "One point for each run, with the mean ± standard error."
    yield _CaptionedFigure("final-scores", "Final scores", caption, _plot_final_scores(comparison.suite, styles))
    interval_note = "with 95% stratified bootstrap intervals where there are enough seeds."
    if comparison.interquartile_means and len(comparison.suite.runs) > 1:
        figure = _plot_intervals(comparison.interquartile_means, styles, "Human-normalized IQM")
        caption = f"0 is the random policy and 1 is the human, {interval_note}"
        yield _CaptionedFigure("iqm", "Interquartile mean", caption, figure)
        caption = f"The fraction of runs above each score, {interval_note}"
        yield _CaptionedFigure("profiles", "Performance profiles", caption, _plot_profiles(comparison, styles))
    if comparison.improvement_probabilities.keys() & styles.keys():
        figure = _plot_intervals(comparison.improvement_probabilities, styles, f"P(outscores {comparison.baseline})")
        figure.axes[0].set_xlim(-0.03, 1.03)
        figure.axes[0].axvline(0.5, **_REFERENCE_LINE_STYLE)
        caption = f"The probability that a run outscores a run of {comparison.baseline}, with its 95% interval."
        yield _CaptionedFigure("improvement", "Probability of improvement", caption, figure)


def _plot_curves(suite: Suite, styles: _Styles, x_column: str, y_column: str, is_evaluation: bool = False) -> Figure:
    x_label, x_unit = _select_time_unit(suite) if x_column == "seconds" else ("Steps", 1)
    get_curves = attrgetter("eval_curve" if is_evaluation else "curves")
    curve_groups = {
        key: run_curves
        for key, runs in suite.run_groups.items()
        if (run_curves := [curves for curves in map(get_curves, runs) if y_column in curves])
    }
    env_ids = sorted({env_id for env_id, _ in curve_groups})
    plotted_variants = {variant for _, variant in curve_groups}
    legend = {variant: style for variant, style in styles.items() if variant in plotted_variants}
    titles = list(map(suite.get_env_title, env_ids))
    figure, subplots = create_subplots(titles, x_label, 1.9 if len(env_ids) < 3 else 1.3, legend=legend)
    for env_id, axes in zip(env_ids, subplots, strict=True):
        for variant, style in legend.items():
            if (env_id, variant) in curve_groups:
                x_values, estimate = average_curves(curve_groups[env_id, variant], x_column, y_column)
                _draw_band(axes, x_values / x_unit, estimate, style, "." if is_evaluation else "")
        if y_column == "score" and suite.is_atari and env_id in get_random_scores():
            axes.axhline(get_random_scores()[env_id], **_REFERENCE_LINE_STYLE)
        if is_in_first_column(axes, subplots):
            axes.set_ylabel("Score" if y_column == "score" else to_printable(get_metric_title(y_column)))
        axes.set_xlim(0, suite.total_steps if x_column == "env_steps" and not is_evaluation else None)
        _abbreviate_tick_labels(axes.xaxis)
        _abbreviate_tick_labels(axes.yaxis)
    return figure


def _select_time_unit(suite: Suite) -> tuple[str, int]:
    """Return the name and the seconds of the largest unit that the longest run exceeds three times."""
    max_seconds = max(run.result["train_seconds"] for run in suite.runs)
    for name, seconds in ("Hours", 3600), ("Minutes", 60):
        if max_seconds > 3 * seconds:
            return name, seconds
    return "Seconds", 1


def _plot_final_scores(suite: Suite, styles: _Styles) -> Figure:
    titles = list(map(suite.get_env_title, suite.env_ids))
    figure, subplots = create_categorical_subplots(titles, "Final score", list(styles))
    for env_id, axes in zip(suite.env_ids, subplots, strict=True):
        for row, (variant, style) in enumerate(styles.items()):
            if len(scores := suite.get_final_values(env_id, variant)):
                mean = scores.mean()
                error = compute_standard_error(scores)
                _draw_interval(axes, row, Estimate(mean, mean - error, mean + error), style)
                y_values = row + np.linspace(-0.3, 0.3, len(scores) + 2)[1:-1]  # so that equal scores do not overlap
                axes.plot(scores, y_values, "o", color=style.color, markersize=2.6, markeredgewidth=0)
        _abbreviate_tick_labels(axes.xaxis)
    return figure


def _plot_intervals(estimates: Mapping[str, Estimate], styles: _Styles, x_label: str) -> Figure:
    variants = [variant for variant in styles if variant in estimates]
    figure, [axes] = create_categorical_subplots([""], x_label, variants)
    for row, variant in enumerate(variants):
        _draw_interval(axes, row, estimates[variant], styles[variant])
    return figure


def _plot_profiles(comparison: Comparison, styles: _Styles) -> Figure:
    thresholds = comparison.profile_thresholds
    figure, [axes] = create_subplots([""], "Human-normalized score τ", 1.9, legend=styles)
    for variant, style in styles.items():
        _draw_band(axes, thresholds, comparison.profiles[variant], style)
    if thresholds[-1] > 8:  # on a linear axis, one score far above the human's would compress all others
        axes.set_xscale("symlog", linthresh=1)
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set(ylabel="Fraction of runs above τ", ylim=(-0.02, 1.02), xlim=thresholds[[0, -1]])
    return figure


def _draw_band(axes: Axes, x_values: np.ndarray, estimate: Estimate, style: LineStyle, marker: str = "") -> None:
    axes.fill_between(x_values, estimate.low, estimate.high, color=style.color, alpha=0.16, linewidth=0)
    axes.plot(x_values, estimate.value, color=style.color, linestyle=style.dash_pattern, marker=marker, ms=4)


def _draw_interval(axes: Axes, row: int, estimate: Estimate, style: LineStyle) -> None:
    axes.plot([estimate.low, estimate.high], [row, row], color=style.color, lw=7, alpha=0.4, solid_capstyle="butt")
    axes.plot([estimate.value] * 2, [row - 0.32, row + 0.32], color=style.color, lw=1.8, solid_capstyle="butt")


def _abbreviate_tick_labels(axis: Axis) -> None:
    """Write 20k for 20000."""
    if np.abs(axis.get_view_interval()).max() >= 2_000:
        axis.set_major_formatter(EngFormatter(sep=""))
