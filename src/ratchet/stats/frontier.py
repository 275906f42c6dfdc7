"""Which policy solves most for the money, as the price of a verifier call rises."""

import math

import pandas as pd

from ratchet import display
from ratchet.display.result import Chart
from ratchet.display.tables import Format, table
from ratchet.display.words import three_digits

PRICES = [0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000]


def frontier(arms: pd.DataFrame) -> pd.DataFrame:
    """With a call priced at r generations, an arm pays (generations + r · calls) / rate a solve.

    Those are straight lines in r, and this is their lower envelope: the best arm from `r_from` to
    `r_to`. A vote is left out, since its answer is not verified.
    """
    lines = {
        row["arm"]: (row["generations"] / row["rate"], row["verifier_calls"] / row["rate"])
        for row in arms.to_dict("records")
        if row["rate"] > 0 and row["verifier_calls"] > 0 and math.isfinite(row["generations"])
    }
    spans, start = [], 0.0
    best = min(lines, key=lambda arm: (round(lines[arm][0], 9), lines[arm][1]), default=None)
    while best is not None:
        fixed, slope = lines[best]
        crossings = [
            (round((other - fixed) / (slope - gentler), 9), gentler, arm)
            for arm, (other, gentler) in lines.items()
            if gentler < slope - 1e-9
        ]
        end, _, successor = min(crossings, default=(math.inf, 0, None))
        if end > start:
            spans.append((best, start, end))
        start, best = max(start, end), successor
    return pd.DataFrame(spans, columns=["arm", "r_from", "r_to"])


def break_even(arms: pd.DataFrame, arm: str, baseline: str) -> float:
    """The lowest price of a call, in generations, at which `arm` pays less for each solve."""
    spans = frontier(arms[arms["arm"].isin([arm, baseline])])
    return float(min(spans.loc[spans["arm"] == arm, "r_from"], default=math.inf))


def frontier_table(spans: pd.DataFrame) -> pd.DataFrame:
    def end(row: dict[str, float]) -> str:
        return "any price" if math.isinf(row["r_to"]) else three_digits(row["r_to"])

    columns: dict[str, Format] = {
        "best value": "{arm}",
        "from a call worth, in draws": lambda row: three_digits(row["r_from"]),
        "to": end,
    }
    return table(spans, "The best value, at each price of a verifier call", columns)


def frontier_chart(arms: pd.DataFrame) -> Chart:
    if arms.empty or (verifying := arms.query("rate > 0 and verifier_calls > 0")).empty:
        return None
    frame = verifying.merge(pd.DataFrame({"r": PRICES}), how="cross")
    value = frame["rate"] / (frame["generations"] + frame["r"] * frame["verifier_calls"])
    frame["value"] = value / value.groupby(frame["r"]).transform("max")
    titles = {"r": "price of a call, in draws", "value": "value, against the best arm"}
    caption = (
        "Tasks solved for the money, as a verifier call gets dearer. An arm that explores tokens "
        "instead of drawing pays for those tokens, counted in replies of average length."
    )
    return display.charts.lines(frame, titles, caption, arms["arm"], log=True)
