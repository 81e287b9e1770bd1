"""Numbers as text, and tables as Markdown, LaTeX and CSV with the user's text escaped."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

MISSING = "–"

_LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would be parsed as options of the line break
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "–": "--",
}


@dataclass
class Table:
    name: str  # the stem of its file names
    title: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    _: KW_ONLY
    text_column_count: int = 1  # the remaining columns contain numbers
    measured_row_count: int | None = None  # the remaining rows contain published results

    def to_markdown(self) -> str:
        alignments = ["---" if index < self.text_column_count else "--:" for index in range(len(self.columns))]
        header, *body = ([_escape_markdown(text) for text in row] for row in [self.columns, *self.rows])
        lines = "".join(f"| {' | '.join(row)} |\n" for row in [header, alignments, *body])
        return f"**{_escape_markdown(self.title)}.** {_escape_markdown(self.caption)}\n\n{lines}"

    def to_latex(self) -> str:
        header, *body = (" & ".join(map(_escape_latex, row)) + r" \\" for row in [self.columns, *self.rows])
        if self.measured_row_count is not None and self.measured_row_count < len(body):
            body.insert(self.measured_row_count, r"\midrule")
        alignments = ("l" * self.text_column_count).ljust(len(self.columns), "r")
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}\centering\small",
            rf"\caption{{{_escape_latex(f'{self.title}. {self.caption}')}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # scales down only if too wide
            rf"\begin{{tabular}}{{{alignments}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def to_printable(text: str) -> str:
    """Replace each line break and control character by a space."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_text_table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """Return `rows` as aligned text. `alignments` has < or > for each column."""
    text_rows = [list(map(to_printable, fields)) for fields in rows]
    widths = [max(map(len, column)) for column in zip(*text_rows, strict=True)]
    format_specs = [f"{alignment}{width}" for alignment, width in zip(alignments, widths, strict=True)]
    return "\n".join("  ".join(map(format, fields, format_specs, strict=True)).rstrip() for fields in text_rows)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", to_printable(text))


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(character, character) for character in to_printable(text))


def format_csv(columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> str:
    def format_field(value: Any) -> str:
        if isinstance(value, str):  # an apostrophe prevents a spreadsheet from evaluating it as a formula
            return re.sub(r"^(?=\s*[=+\-@])", "'", to_printable(value))
        return "" if value is None or math.isnan(value) else f"{value:.10g}"

    text = io.StringIO()
    lines = [columns, *([row.get(column) for column in columns] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(format_field, line) for line in lines)
    return text.getvalue()


def format_number(value: float, magnitude: float | None = None) -> str:
    """Use the decimal places that suit `magnitude`, by default that of `value`, so that a column is aligned."""
    if not math.isfinite(value):
        return MISSING
    decimal_count = _get_decimal_count(abs(value if magnitude is None else magnitude))
    return f"{value:z,.{decimal_count}f}".replace("-", "−")


def _get_decimal_count(magnitude: float) -> int:
    if magnitude >= 1000:
        return 0
    if magnitude >= 10:
        return 1
    if magnitude >= 0.1 or magnitude == 0:
        return 2
    return 1 - math.floor(math.log10(magnitude))


def format_estimate(value: float, low: float, high: float, magnitude: float | None = None) -> str:
    """Return `value [low, high]`, or only `value` if the interval is NaN."""
    if magnitude is None:
        magnitude = max(abs(value), abs(low), abs(high))
    text = format_number(value, magnitude)
    if not math.isfinite(low):
        return text
    return f"{text} [{format_number(low, magnitude)}, {format_number(high, magnitude)}]"


def format_count(count: float) -> str:
    """Return three significant digits and an SI prefix, such as 452k."""
    if not math.isfinite(count):
        return MISSING
    rounded = float(f"{count:.3g}")
    prefixes = "", "k", "M", "G", "T"
    exponent = min(int(math.log10(max(rounded, 1))) // 3, len(prefixes) - 1)
    return f"{rounded / 1000**exponent:g}{prefixes[exponent]}"


def format_range(values: Sequence[int]) -> str:
    """Return `MIN to MAX`, or one number if all `values` are equal."""
    return " to ".join(f"{value:,}" for value in sorted({min(values), max(values)}))
