"""The charts of a calibration."""

import altair as alt
import pandas as pd

from ratchet.display.charts import HEIGHT, PERCENT, WIDTH, Chart, diagonal, layers, rounded
from ratchet.display.palette import BLUE, GREY, RED
from ratchet.stats.intervals import wilson

ACROSS = {
    "coverage": "tasks answered",
    "cost": "money a task",
    "model_tokens": "tokens a task",
    "generations": "draws a task",
}
FEW = 20
"""Thresholds with fewer answers have intervals so wide that they would flatten the others."""


def _dots_and_bars(data: pd.DataFrame, x: alt.X, size: int) -> tuple[Chart, Chart]:
    """Blue dots, which still need a y, and their intervals from `low` to `high`."""
    base = alt.Chart(data, width=WIDTH, height=HEIGHT).encode(x=x)
    bars = base.mark_rule(color=BLUE, opacity=0.35, aria=False).encode(y="low:Q", y2="high:Q")
    return base.mark_point(filled=True, size=size, opacity=1, color=BLUE), bars


def error_against(frame: pd.DataFrame, across: str, target: float, chosen: float | None) -> Chart:
    is_shown = frame["answers"] >= min(FEW, frame["answers"].max())
    data = rounded(frame.loc[is_shown, ["threshold", across, "error", "low", "high"]], 6)
    axis = PERCENT if across == "coverage" else alt.Axis(tickCount=5)
    x = alt.X(f"{across}:Q", title=ACROSS[across], axis=axis).scale(zero=False, padding=8)
    y = alt.Y("error:Q", title="answers that are wrong", axis=PERCENT)
    dots, bars = _dots_and_bars(data, x, size=35)
    allowed = alt.Chart(pd.DataFrame({"error": [target]}))
    line = allowed.mark_rule(color=GREY, strokeDash=[4, 3], aria=False)
    caption = (
        f"Each dot is a threshold: wrong answers, with a 95% interval, against {ACROSS[across]}. "
        "The dashed line is the rate asked for."
    )
    marks = [dots.encode(tooltip=["threshold:Q"]), line]
    if chosen is not None:
        ring = dots.transform_filter(alt.datum.threshold == chosen).mark_point(size=160, color=RED)
        marks.append(ring)
        caption += " The ring is the certified threshold."
    return layers(*(mark.encode(y=y) for mark in marks), bars, caption=caption)


def reliability(tenths: pd.DataFrame) -> Chart:
    shares = pd.DataFrame(map(wilson, tenths["right"], tenths["answers"]))
    data = rounded(shares.assign(chance=tenths["chance"], answers=tenths["answers"]), 4)
    x = alt.X("chance:Q", title="the model's own chance", axis=PERCENT)
    y = alt.Y("value:Q", title="answers that are right", axis=PERCENT)
    dots, bars = _dots_and_bars(data, x, size=45)
    caption = (
        "How often answers are right, by the chance that they had at the end, with 95% intervals. "
        "Under the dashed line, the model is too sure."
    )
    ideal = diagonal(x, y, ["chance", "value"], 1)
    return layers(ideal, dots.encode(y=y, tooltip=["answers:Q"]), bars, caption=caption)
