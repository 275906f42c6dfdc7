"""The sizes of charts, and the kinds of chart that the others are made from."""

import math
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import altair as alt
import pandas as pd

from ratchet.display.palette import BLUE, GREY, SHAPES, colours
from ratchet.rounding import DECIMALS

Chart = Any  # Altair's chart classes share no useful base

WIDTH, HEIGHT = 330, 200
"""Of the plot. With its axes, a chart then fits a phone at nearly its own size."""
AXIS_WIDTH, LETTER_WIDTH, LINE_HEIGHT = 45, 7, 15
LINE_LETTERS = 24
PERCENT = alt.Axis(format="%", tickCount=6)
MOST_TICKS = 8
LEGEND_LETTERS, SYMBOL_LETTERS = 48, 5
"""The width of a legend on a phone, and the part of an entry that is not its name."""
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


def by_arm(
    arms: Iterable[str], field: str = "arm", shown: Iterable[str] | None = None
) -> dict[str, Any]:
    """Colour and shape for a chart of your own: `chart.encode(**by_arm(runs.arms))`.

    Given the same `arms`, each keeps its colour in every chart. The legend lists `shown`, or all.
    """
    painted = colours(arms)
    names, shapes = list(painted), [SHAPES[colour] for colour in painted.values()]
    legend = _legend(names if shown is None else list(dict.fromkeys(shown)))
    colour = alt.Color(f"{field}:N", legend=legend)
    return {
        "color": colour.scale(domain=names, range=list(painted.values())),
        "shape": alt.Shape(f"{field}:N", legend=legend).scale(domain=names, range=shapes),
    }


def _legend(names: list[str]) -> alt.Legend | None:
    if not names:
        return None
    widest = max(len(str(name)) for name in names) + SYMBOL_LETTERS
    columns = max(1, LEGEND_LETTERS // widest)
    return alt.Legend(title=None, orient="bottom", columns=columns, values=names)


def whole(least: float, most: float) -> alt.Axis:
    """An axis of whole numbers. Left to itself, a short one would have ticks between them."""
    ticks = range(math.ceil(least), math.ceil(most) + 1)
    if len(ticks) <= MOST_TICKS + 1:
        return alt.Axis(values=list(ticks), format="d")
    return alt.Axis(tickCount=MOST_TICKS, format="d")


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


def lines(
    frame: pd.DataFrame,
    titles: Mapping[str, str],
    caption: str,
    arms: Iterable[str] = (),
    *,
    log: bool = False,
    percent: bool = True,
) -> Chart:
    """Draw a line for each value of the column `arm`.

    `titles` maps the columns of x and of y to their titles, and `arms` fixes the order of colours.
    """
    (across, x_title), (up, y_title) = titles.items()
    if log:
        x = alt.X(f"{across}:Q", title=f"{x_title} (log scale)").scale(type="log", nice=False)
    else:
        ticks = whole(frame[across].min(), frame[across].max())
        x = alt.X(f"{across}:Q", title=x_title, axis=ticks)
        x = x.scale(zero=False, nice=False, padding=8)
    y = alt.Y(f"{up}:Q", title=y_title, axis=PERCENT if percent else alt.Axis())
    frame = frame[["arm", across, up]]
    channels = by_arm([*arms, *frame["arm"]], shown=frame["arm"])
    base = alt.Chart(rounded(frame, 4), width=WIDTH, height=HEIGHT).encode(x=x, y=y)
    line = base.mark_line(strokeWidth=1.5, aria=False).encode(color=channels["color"])
    points = base.mark_point(filled=True, size=45, opacity=1).encode(**channels)
    return layers(line, points, caption=caption)


def intervals(
    frame: pd.DataFrame,
    title: str,
    caption: str,
    arms: Iterable[str],
    *,
    scale: float = 100,
    legend: bool = False,
) -> Chart | None:
    """Draw a dot and an interval for each row with a `name`, `estimate`, `low` and `high`.

    Its `arm` gives its colour among `arms`. The figures are multiplied by `scale`.
    """
    frame = frame[["name", "arm", "estimate", "low", "high"]].replace(math.inf, math.nan).dropna()
    if frame.empty:
        return None
    channels = by_arm(arms, shown=frame["arm"] if legend else ())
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


def bars(counts: "pd.Series[int]", title: str, caption: str) -> Chart:
    frame = counts.rename_axis("name").reset_index(name="count")
    x = alt.X("count:Q", title=title, axis=whole(0, max(counts, default=1)))
    chart = Single(
        frame, description=caption, width=width_beside(frame["name"]), height=alt.Step(22)
    )
    return chart.mark_bar(color=BLUE).encode(x=x, y=alt.Y("name:N", sort=None, title=None))


def diagonal(x: alt.X, y: alt.Y, columns: list[str], top: float) -> Chart:
    ends = alt.Chart(pd.DataFrame({column: [0, top] for column in columns}))
    return ends.mark_line(color=GREY, strokeDash=[4, 3], aria=False).encode(x=x, y=y)


def rounded(frame: pd.DataFrame, places: int) -> pd.DataFrame:
    """Last bits go first, or they would decide which way a half is rounded."""
    return frame.round(DECIMALS).round(places)
