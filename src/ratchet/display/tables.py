"""Figures and lists as a sentence says them, and as tables."""

import math
import re
import string
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup

from ratchet.display.html import LONG_TEXT, join, note, quotes
from ratchet.draws.spending import money
from ratchet.rounding import steady

# Figures and lists as a sentence says them.


class _Figures(string.Formatter):
    """Prints a number the same whatever its last bits, and zero with no minus sign."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if not isinstance(value, float):
            return format(value, format_spec)
        text = format(steady(value), format_spec)
        is_zero = math.isfinite(value) and not set(text) & set("123456789")
        return format(0.0, format_spec) if is_zero else text


fill = _Figures().format


def three_digits(value: float) -> str:
    """With no exponent: 1670 rather than 1.67e+03."""
    return np.format_float_positional(steady(value), 3, fractional=False, trim="-")


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def between(low: float, high: float) -> str:
    """Bounds on a share, or one figure if they print alike."""
    ends = dict.fromkeys(fill("{:.1%}", min(1.0, end)) for end in (low, high))
    return " to ".join(ends)


def chance(share: float) -> str:
    """Resampling never shows a certainty."""
    return fill("{:.0%}", min(share, 0.99))


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def points(share: float, low: float, high: float) -> str:
    return fill("{:+.1f} ({:+.1f} to {:+.1f})", 100 * share, 100 * low, 100 * high)


# Tables. One that is too wide for its screen shows each row as a block of labelled cells.

MAX_ROWS = 200
MAX_LETTERS = 100_000
"""A column of long texts that has more in all shows only where they differ."""
LETTER_REM, PADDING_REM = 0.5, 1.1
LONGEST_NUMBER, LONGEST_WORD, SHORT_LINE = 32, 22, 16

Format = str | Callable[[dict[Any, Any]], object]
"""A format string over a row's fields, or a function of the row."""

MONEY = {
    "cost": "money a task",
    "judge_cost": "the judge's part",
    "cost_per_solved": "money a solved task",
}
RATE = "{rate:.1%} ({low:.1%} to {high:.1%})"

_TABLE = Markup(
    '<div class="table" style="font-size:{width:.1f}rem">'
    "<table><thead><tr>{headings}</tr></thead><tbody>{rows}</tbody></table></div>"
)
_HEADING = Markup('<th class="{}" style="min-width:{}ch">{}</th>')
_CELL = Markup('<td class="{}" data-label="{}">{}</td>')


class _Column(NamedTuple):
    heading: str
    cells: Sequence[str]
    kind: str
    letters: int
    """Its least width."""


class Layout(NamedTuple):
    """How a frame is shown, on a page and in a terminal."""

    title: str = ""
    columns: Mapping[str, Format] | None = None
    """Headings, with their formats. By default every column is shown as it is."""
    note: str = ""
    detail: bool = False
    """Whether a page folds it, and a terminal leaves it out."""
    prose: Sequence[str] = ()
    """The headings of columns that hold sentences, which are never cut short."""


def table(
    frame: pd.DataFrame, title: str, columns: Mapping[str, Format] | None = None, **layout: Any
) -> pd.DataFrame:
    """The same data, which now carries its `Layout`."""
    laid_out = frame.copy(deep=False)
    laid_out.attrs = {"layout": Layout(title, columns, **layout)}
    return laid_out


def money_columns(frame: pd.DataFrame) -> dict[str, Format]:
    def of(column: str, row: dict[Any, Any]) -> str:
        return money(row[column])

    return {heading: partial(of, name) for name, heading in MONEY.items() if name in frame}


def layout_of(frame: pd.DataFrame) -> Layout:
    layout: Layout = frame.attrs.get("layout", Layout())
    return layout


def cells(frame: pd.DataFrame, most_rows: int) -> dict[str, list[str]]:
    """The text under each heading."""
    columns = layout_of(frame).columns or {name: itemgetter(name) for name in frame.columns}
    rows = frame.head(most_rows).to_dict("records")
    known = [{name: x for name, x in row.items() if not _is_missing(x)} for row in rows]
    return {heading: [_cell(row, form) for row in known] for heading, form in columns.items()}


def as_html(frame: pd.DataFrame) -> Markup:
    if frame.empty:
        return Markup()
    layout, texts = layout_of(frame), cells(frame, MAX_ROWS)
    shown = [_column(heading, texts[heading], heading in layout.prose) for heading in texts]
    more = len(frame) > MAX_ROWS and note(f"The first {MAX_ROWS} of {len(frame):,} rows.")
    return join(_laid_out(shown), more, layout.note and note(layout.note))


def of_frame(frame: pd.DataFrame) -> Markup:
    """Any frame. Its rows are labelled only by an index that has a meaning."""

    def heading(name: object) -> str:
        levels = name if isinstance(name, tuple) else (name,)
        return " ".join(str(level) for level in levels if level is not None)

    def value_at(place: int) -> Format:
        return lambda row: fill("{:.6g}" if isinstance(row[place], float) else "{!s}", row[place])

    numbered = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    names = list(frame.columns) if numbered else [*frame.index.names, *frame.columns]
    flat = frame.set_axis(range(frame.shape[1]), axis="columns")
    flat = flat.reset_index(drop=numbered, allow_duplicates=True)
    columns: dict[str, Format] = {}
    for place, name in enumerate(map(heading, names)):
        columns[f"{name} ({place + 1})" if name in columns else name] = value_at(place)
    flat = flat.set_axis(range(len(names)), axis="columns")
    return as_html(table(flat, "", columns)) or note("No rows.")


def _is_missing(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))


def _cell(row: dict[Any, Any], form: Format) -> str:
    try:
        value = form(row) if callable(form) else fill(form, **row)
    except KeyError:
        return "–"
    return value if isinstance(value, str) else fill("{}", value)


def _column(heading: str, texts: list[str], is_prose: bool) -> _Column:
    longest = max(map(len, texts))
    words = [*heading.split(), *(word for text in texts for word in text.split())]
    letters = min(LONGEST_WORD, max(map(_letters, words), default=0))
    if longest < LONGEST_NUMBER and all(map(_is_number, texts)):
        return _Column(heading, texts, "number", max(letters, *map(_letters, texts)))
    if longest > 2 * LONG_TEXT and not is_prose:
        quoted = quotes(texts, whole=sum(map(len, texts)) <= MAX_LETTERS)
        texts = [quoted[text] for text in texts]
    kind = "long" if longest > LONGEST_NUMBER else "short"
    return _Column(heading, texts, kind, max(letters, min(longest, SHORT_LINE)))


def _is_number(text: str) -> bool:
    """Such as "4.5 (2.6 to 6.7)" or "3 of 8", but not "135M factoring"."""
    return text[:1] in "0123456789+-–<" and not re.search(r"[^\W\d]{3}", text)


def _letters(text: str) -> int:
    """Capitals are wider than most letters, and m, w and the sign of a percentage wider still."""
    capitals, widest = sum(map(str.isupper, text)), sum(map(text.count, "mw%"))
    return math.ceil(len(text) + capitals / 4 + widest / 3)


def _laid_out(columns: list[_Column]) -> Markup:
    """The style sheet compares the room that there is with the wrapper's font size."""
    width = sum(LETTER_REM * column.letters + PADDING_REM for column in columns)
    headings = Markup().join(_HEADING.format(c.kind, c.letters, c.heading) for c in columns)
    by_column = [[_CELL.format(c.kind, c.heading, cell) for cell in c.cells] for c in columns]
    rows = (Markup("<tr>{}</tr>").format(Markup().join(r)) for r in zip(*by_column, strict=True))
    return _TABLE.format(width=width, headings=headings, rows=join(*rows))
