"""The evidence report."""

import math

import altair as alt
import pandas as pd
from markupsafe import Markup

from ratchet.report import charts, flips
from ratchet.report.charts import PERCENT, Chart, figure
from ratchet.report.contest import verdict_cell
from ratchet.report.html import Format, details, p, points, section, table
from ratchet.report.view import View
from ratchet.stats.comparison import CEILING, FLOOR, has_room
from ratchet.studies.evidence import Evidence
from ratchet.studies.evidence_plan import NOISE_CELL, NOISE_TASKS, TARGET_EFFECT
from ratchet.studies.noise import CONFIRMED

CELL: dict[str, Format] = {
    "model": "{model}",
    "family": lambda row: row["source"].replace("-", " "),
}


def _slope(room: pd.DataFrame) -> float:
    """Least squares through the origin: where wrong answers never repeat, nothing is gained."""
    index = room["among_wrong"]
    return float((index * room["gain"]).sum() / (index**2).sum()) if index.sum() else math.nan


def gain_against_peakedness(result: Evidence) -> Chart:
    frame = result.frame.dropna(subset="among_wrong")
    room = frame["iid"].map(has_room)
    frame = frame.assign(**{c: 100 * frame[c] for c in ("gain", "gain_low", "gain_high")})
    frame = frame[["model", "family", "among_wrong", "gain", "gain_low", "gain_high", "verdict"]]
    channels = charts.series("family", frame["family"])
    x = alt.X("among_wrong:Q", title="Herfindahl index among wrong answers")
    title = "gain at equal verifier calls (points)"
    y = alt.Y("gain:Q", title=title)

    def base(data: pd.DataFrame) -> Chart:
        return alt.Chart(data.round(2), width=charts.WIDTH, height=charts.HEIGHT + 50).encode(x=x)

    def dots(data: pd.DataFrame, filled: bool) -> Chart:
        marks = base(data).mark_point(filled=filled, size=80, opacity=1)
        return marks.encode(y=y, tooltip=["model:N", "verdict:N"], **channels)

    whiskers = (
        base(frame)
        .mark_rule(strokeOpacity=0.35, aria=False)
        .encode(y=alt.Y("gain_low:Q", title=title), y2="gain_high:Q", color=channels["color"])
    )
    ends = pd.Series([0, frame.loc[room, "among_wrong"].max()])
    fit = base(pd.DataFrame({"among_wrong": ends, "gain": ends * _slope(frame[room])}))
    line = fit.mark_line(color=charts.GREY, strokeWidth=1, aria=False).encode(y=y)
    return charts.rule(y=0) + line + whiskers + dots(frame[room], True) + dots(frame[~room], False)


def _rule(result: Evidence) -> Markup:
    frame = result.frame
    inside = frame["iid"].map(has_room)
    room, edges = frame[inside], frame[~inside & (frame["gain_low"] > 0)]
    return section(
        "The rule of thumb",
        p(
            "Exclusion can only save the calls that repeat a wrong answer, so measure the index "
            f"among wrong answers first. Over the {len(room)} cells away from floors and ceilings, "
            f"each 0.1 of the index was worth {10 * _slope(room):.1f} points at "
            f"{result.setup['calls']} verifier calls, and the rank correlation of gain with the "
            f"index is {room['gain'].rank().corr(room['among_wrong'].rank()):.2f}. The line was "
            "fitted afterwards: it describes these cells, and is not a tested claim."
        ),
        *(
            p(
                f"{row['model']} {row['family']} gains {100 * row['gain']:+z.1f} points, with its "
                f"whole interval above zero. But iid solves {row['iid']:.1%} there, and no "
                f"verdict is given outside {FLOOR:.0%} to {CEILING:.0%}."
            )
            for row in edges.to_dict("records")
        ),
    )


def _cells(result: Evidence) -> Markup:
    frame = result.frame
    return section(
        "Every cell",
        p(
            f"The contrast, fixed beforehand, is tree against iid at {result.setup['calls']} "
            "verifier calls, with Holm's adjustment over all cells. "
            f"{(frame['tasks'] < frame['wanted']).sum()} of {len(frame)} cells have fewer tasks "
            f"than their pilots asked for to resolve {100 * TARGET_EFFECT:g} points, for want of "
            "time or of distinct tasks. So an unresolved cell does not show that there is no "
            "gain; its interval says how large one could be."
        ),
        table(
            frame,
            {
                **CELL,
                "gain (95% interval)": points("gain", "gain_low", "gain_high"),
                "verdict": verdict_cell,
                "tasks × seeds": "{tasks} × {seeds}",
                "tasks asked for": "{wanted:,}",
                "iid": "{iid:.0%}",
            },
        ),
    )


def _causes(result: Evidence) -> Markup:
    return section(
        "Why the cells differ",
        p(
            "A gain needs calls that best-of-N spends on an answer already refuted, and tasks that "
            "it misses although the right answer can be drawn. The last three columns count the "
            "tree's faults over all its searches. A false accept passed the visible tests and "
            "failed the hidden ones. With an exact verifier, a right answer is excluded only if "
            "the key merged it with a wrong one, as the semantic key can."
        ),
        table(
            result.frame,
            {
                **CELL,
                "index among wrong": "{among_wrong:.2f}",
                "calls that repeat": "{repeats:.0%}",
                "iid solves": "{iid:.0%}",
                "ever drawn right": "{support:.0%}",
                "right answers excluded": "{gold_exclusions}",
                "false accepts": "{false_accepts}",
                "truncated": "{truncated}",
            },
        ),
    )


def _costs(result: Evidence) -> Markup:
    def price(arm: str) -> Format:
        return lambda row: "never" if math.isinf(r := row[f"price_{arm}"]) else f"{r:.2g}"

    gains = {
        f"gain at equal {cost}": points(f"at_{cost}", f"at_{cost}_low", f"at_{cost}_high")
        for cost in ("generations", "tokens")
    }
    return section(
        "At equal generations and tokens, and the price at which it pays",
        p(
            f"At equal generations, each arm is cut off after {result.setup['calls']} draws; at "
            "equal tokens, where best-of-N typically ends. The price is that of a verifier "
            "call, in generations, above which the policy pays less for each solve than iid. "
            "The last column sets tree against iid-cached, which saves the same repeated calls by "
            "remembering verdicts. Prices are point estimates, and as uncertain as the gain."
        ),
        table(
            result.frame,
            {
                **CELL,
                **gains,
                "price for rejection": price("rejection"),
                "for tree": price("tree"),
                "against iid-cached": price("cached"),
            },
        ),
    )


def _forecasts(result: Evidence) -> Markup:
    frame = result.frame
    error = 100 * (frame["forecast"] - frame["gain"]).abs()
    worst = frame.iloc[error.argmax()]
    inside = frame["gain"].between(frame["forecast_low"], frame["forecast_high"])
    return section(
        "Forecast against outcome",
        p(
            "Each forecast comes from the cell's pilot: a few other tasks, and no search. It "
            f"missed the observed gain by a median of {error.median():.1f} points, and by "
            f"{error.max():.1f} at most, on {worst['model']} {worst['family']}. In {inside.sum()} "
            f"of {len(frame)} cells the outcome lies in the forecast's interval, which is wide. "
            "A pilot cannot count a right answer that it never drew, so it runs low where "
            "exclusion reaches rare answers."
        ),
        table(
            frame,
            {
                **CELL,
                "forecast gain": points("forecast", "forecast_low", "forecast_high"),
                "observed": points("gain", "gain_low", "gain_high"),
            },
        ),
    )


def noise(result: Evidence, error: str = "false refutations") -> Chart:
    if result.noise is None:
        return None
    x = alt.X("error_rate:Q", title=f"rate of {error}", axis=PERCENT)
    frame = result.noise.loc[result.noise["error"] == error, ["arm", "error_rate", "rate"]]
    return charts.lines(
        frame, x, alt.Y("rate:Q", title="tasks solved", axis=PERCENT, scale=alt.Scale(zero=False))
    )


def _noise(result: Evidence) -> Markup:
    if (frame := result.noise) is None:
        return Markup()
    refuting = frame[frame["error"] == "false refutations"].set_index("arm")
    best, worst = (refuting[refuting["error_rate"] == r] for r in (0, frame["error_rate"].max()))
    return section(
        "A verifier that errs",
        p(
            f"On {NOISE_TASKS} tasks of the {' '.join(NOISE_CELL)} cell, verdicts were flipped at "
            "random. A false refutation is for good under exclusion, unless an answer must be "
            "refuted twice (confirm=2). "
            f"At {worst['error_rate'].iloc[0]:.0%} false refutations, "
            f"rejection gains {100 * worst['gain']['rejection']:+z.1f} points over iid, and "
            f"{100 * worst['gain'][CONFIRMED]:+z.1f} with confirmation. With no errors, they gain "
            f"{100 * best['gain']['rejection']:+z.1f} and {100 * best['gain'][CONFIRMED]:+z.1f}."
        ),
        *(
            figure(noise(result, error), f"Solve rate as {error} grow.")
            for error in frame["error"].unique()
        ),
        table(
            frame[frame["arm"] != "iid"],
            {
                "error": "{error}",
                "rate": "{error_rate:.0%}",
                "policy": "{arm}",
                "solved": "{rate:.1%}",
                "gain over iid": points("gain", "low", "high"),
            },
        ),
    )


def _flips(result: Evidence) -> Markup:
    return section(
        flips.TITLE,
        *(
            details(
                f"{cell.model}, {cell.family}",
                flips.flipped_searches(cell.gain(), cell.study.outcomes, cell.study.receipts),
            )
            for cell in result.cells
        ),
    )


def _closing(result: Evidence) -> Markup:
    frame = result.frame
    unsettled = frame[frame["reason"].str.startswith("unresolved")]
    edges = (~frame["iid"].map(has_room)).sum()
    rows = [
        (
            f"{frame['model'].nunique()} sizes of one model family, at one temperature",
            "Larger models, other families, reasoning models",
            "Wrong answers that are less peaked there",
        ),
        (
            f"{frame['family'].nunique()} generated families, with {edges} cells at a floor or "
            "ceiling",
            "Public benchmarks, and replies of more than 128 tokens",
            "Tasks on which the right answer is too rare to reach",
        ),
        (
            f"{frame['tasks'].sum():,} tasks over all cells; {len(unsettled)} cells are unresolved",
            "Small effects in the cells with long replies",
            "As many tasks as the pilots asked for",
        ),
        (
            "Exact verifiers, visible tests, and independent random errors",
            "A judge model, whose errors repeat for the same answer",
            "A verifier that refutes right answers often",
        ),
    ]
    return section(
        "What was and was not measured",
        table(
            pd.DataFrame(rows, columns=["a", "b", "c"]),
            {"measured": "{a}", "not measured": "{b}", "what would change the verdict": "{c}"},
        ),
    )


VIEWS = {
    Evidence: View(
        "Where does exclusion pay, and where does it not?",
        {"gain": gain_against_peakedness, "noise": noise},
        "The gain of exclusion against peakedness among wrong answers: a point for each model "
        "and family, with its 95% interval. Hollow points are at a floor or a ceiling, and the "
        "line is fitted to the others.",
        {
            "rule": _rule,
            "cells": _cells,
            "causes": _causes,
            "costs": _costs,
            "forecasts": _forecasts,
            "noise": _noise,
            "flips": _flips,
            "closing": _closing,
        },
    )
}
