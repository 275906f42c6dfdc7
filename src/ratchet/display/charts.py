"""The sizes of charts, and the kinds of chart that the others are made from."""

import textwrap
from collections.abc import Iterable
from typing import Any

import altair as alt
import pandas as pd

from ratchet.display.palette import GREY, by_arm
from ratchet.stats.intervals import DECIMALS

Chart = Any  # Altair's chart classes share no useful base

WIDTH, HEIGHT = 330, 200
"""Of the plot. With its axes, a chart then fits a phone at nearly its own size."""
AXIS_WIDTH, LETTER_WIDTH, LINE_HEIGHT = 45, 7, 15
LINE_LETTERS = 24
PERCENT = alt.Axis(format="%", tickCount=6)
WHOLE = alt.Axis(tickMinStep=1, tickCount=8, format="d")
CONFIG: dict[str, Any] = {
    "axis": {
        "labelFontSize": 13,
        "labelLimit": 0,
        "labelSeparation": 6,
        "titleFontSize": 13,
        "titleFontWeight": "normal",
        "gridColor": "#ececec",
    },
    "legend": {"labelFontSize": 13, "labelLimit": 0, "columnPadding": 16, "offset": 10},
    "padding": {"left": 10, "right": 10, "top": 5, "bottom": 5},
    "title": {"fontSize": 13, "fontWeight": "normal", "anchor": "start"},
    "header": {"labelFontSize": 13},
    "view": {"stroke": None},
}


class _Offline:
    """Altair's default renderer fetches scripts from the web. One that the user chose stands."""

    def _repr_mimebundle_(self, *args: Any, **kwargs: Any) -> Any:
        show = super()._repr_mimebundle_  # type: ignore[misc]
        if alt.renderers.active != "default":
            return show(*args, **kwargs)
        with alt.renderers.enable("ratchet"):
            return show(*args, **kwargs)


class Single(_Offline, alt.Chart):
    """A chart that shows in a notebook with no network."""


class Layers(_Offline, alt.LayerChart):
    """Layers that show in a notebook with no network."""


def layers(*charts: Chart, caption: str) -> Chart:
    return Layers(layer=list(charts), description=caption)


def width_beside(names: Iterable[str]) -> int:
    """Of a plot whose rows have these names, so that the whole is as wide as other charts."""
    longest = max((len(line) for name in names for line in name.split("\n")), default=0)
    return round(WIDTH + AXIS_WIDTH - LETTER_WIDTH * longest)


def lines(frame: pd.DataFrame, x: alt.X, y: alt.Y, caption: str, arms: Iterable[str] = ()) -> Chart:
    """A line for each value of the column `arm`."""
    channels = by_arm([*arms, *frame["arm"]], shown=frame["arm"])
    base = alt.Chart(rounded(frame, 4), width=WIDTH, height=HEIGHT).encode(x=x, y=y)
    line = base.mark_line(strokeWidth=1.5, aria=False).encode(color=channels["color"])
    points = base.mark_point(filled=True, size=45, opacity=1).encode(**channels)
    return layers(line, points, caption=caption)


def intervals(
    frame: pd.DataFrame, title: str, caption: str, channels: dict[str, Any], scale: float = 100
) -> Chart:
    """A row for each `name`, with its `estimate` and the interval from `low` to `high`."""
    scaled = {name: frame[name].astype(float) * scale for name in ("estimate", "low", "high")}
    names = [textwrap.fill(name, LINE_LETTERS) for name in frame["name"]]
    data = frame.assign(name=names, **rounded(pd.DataFrame(scaled), 6) + 0.0)
    most_lines = max(name.count("\n") + 1 for name in names)
    step = alt.Step(LINE_HEIGHT * most_lines + 6)
    in_lines = alt.Axis(labelExpr=r"split(datum.label, '\n')", labelLineHeight=LINE_HEIGHT)
    base = alt.Chart(data, width=width_beside(names), height=step).encode(
        y=alt.Y("name:N", sort=names, title=None, axis=in_lines)
    )
    rules = base.mark_rule(strokeWidth=2, aria=False).encode(
        x=alt.X("low:Q", title=title), x2="high:Q", color=channels["color"]
    )
    dots = base.mark_point(filled=True, size=70, opacity=1).encode(
        x=alt.X("estimate:Q", title=title), tooltip=["low:Q", "high:Q"], **channels
    )
    zero = alt.Chart(pd.DataFrame({"at": [0]})).mark_rule(color=GREY, strokeDash=[4, 3], aria=False)
    return layers(zero.encode(x=alt.datum(0)), rules, dots, caption=caption)


def rounded(frame: pd.DataFrame, places: int) -> pd.DataFrame:
    """Last bits go first, or they would decide which way a half is rounded."""
    return frame.round(DECIMALS).round(places)
