"""The style of the report's figures: sized for a page, and legible for color-blind readers."""

from collections.abc import Iterable
from itertools import cycle, product
from typing import Any, NamedTuple

from attnrl.analysis.references import get_variant_colors
from attnrl.analysis.runs import Run
from attnrl.analysis.settings import EQUALIZED_SUFFIX

# Okabe and Ito's palette, with gray instead of its yellow, which has too little contrast on white,
# and two colors of Tol's muted palette.
# A variant without a color in analysis/assets/studies.yaml gets the first unused one.
_PALETTE = {
    "blue": "#0072B2",
    "green": "#009E73",
    "orange": "#E69F00",
    "purple": "#CC79A7",
    "sky_blue": "#56B4E9",
    "vermilion": "#D55E00",
    "black": "#000000",
    "gray": "#808080",
    "wine": "#882255",
    "olive": "#999933",
}
_DASH_PATTERNS = "-", "--", ":", "-."
MAX_PLOTTED_VARIANTS = len(_PALETTE) * len(_DASH_PATTERNS)

RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # a dollar sign in a label is literal
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titley": 1.0,  # skips Matplotlib's slow automatic positioning
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.formatter.limits": (-3, 6),  # longer tick labels would move the axis label outside the figure
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.columnspacing": 1.1,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "savefig.dpi": 200,
}


class LineStyle(NamedTuple):
    color: str
    dash_pattern: Any = "-"


def assign_line_styles(runs: Iterable[Run]) -> dict[str, LineStyle]:
    """Return a style for each variant. A known name such as `dam` has the same color in every report."""
    known_styles = {name: LineStyle(_PALETTE[color]) for name, color in get_variant_colors().items()}
    known_styles |= {name + EQUALIZED_SUFFIX: LineStyle(style.color, "--") for name, style in known_styles.items()}
    architectures = {run.variant: run.architecture for run in runs}
    styles = {variant: known_styles[variant] for variant in architectures if variant in known_styles}
    for variant, architecture in architectures.items():
        if architecture in known_styles and known_styles[architecture] not in styles.values():
            styles.setdefault(variant, known_styles[architecture])
    all_styles = [LineStyle(color, pattern) for pattern, color in product(_DASH_PATTERNS, _PALETTE.values())]
    unused_styles = cycle([style for style in all_styles if style not in styles.values()])
    return {variant: styles.get(variant) or next(unused_styles) for variant in architectures}
