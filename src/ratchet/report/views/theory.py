"""The arithmetic of exclusion: the sweep, and one distribution."""

from collections.abc import Iterator

import altair as alt
import pandas as pd

from ratchet.display.charts import HEIGHT, PERCENT, WHOLE, WIDTH, Chart, layers, lines
from ratchet.display.html import note
from ratchet.display.palette import GREY, by_arm
from ratchet.display.tables import RATE, table
from ratchet.report.views import keys, plain
from ratchet.report.views.view import Block, Section, View
from ratchet.studies.theorem import MODE, RIGHT, Case, Theorem

CALLS = alt.X("calls:Q", title="verifier calls", axis=WHOLE)
SUCCESS = alt.Y("rate:Q", title="chance of success", axis=PERCENT)
COLUMNS = {
    "iid": "{iid:.6f}",
    "exclusion": "{exclusion:.6f}",
    "calls, iid": "{iid_generations:.2f}",
    "calls, exclusion": "{exclusion_calls:.2f}",
    "generations, rejection": "{rejection_generations:.2f}",
}


def _sweep(result: Theorem) -> Chart:
    at_budget = result.frame[result.frame["calls"] == result.calls]
    frame = at_budget[["shape", "wrong_answers", "iid", "exclusion"]].round(3)
    x = alt.X("iid:Q", title="success of iid", axis=PERCENT)
    y = alt.Y("exclusion:Q", title="success of exclusion", axis=PERCENT)
    equal = alt.Chart(pd.DataFrame({"iid": [0, 1], "exclusion": [0, 1]})).encode(x=x, y=y)
    dots = alt.Chart(frame, width=WIDTH, height=HEIGHT).mark_point(size=30, opacity=0.7)
    return layers(
        equal.mark_line(color=GREY, strokeDash=[4, 3], aria=False),
        dots.encode(x=x, y=y, tooltip=["wrong_answers:Q"], **by_arm(frame["shape"], "shape")),
        caption=f"Exact success in {result.calls} calls, a point for each distribution, "
        "marked by how its wrong answers are spread. "
        "A point below the dashed line would be a counterexample.",
    )


def _tails(result: Theorem) -> Chart:
    frame = result.example.melt(["calls", "tail"], ["iid", "exclusion"], "arm", "rate")
    frame["arm"] = frame["arm"].where(frame["arm"] == "iid", "exclusion: " + frame["tail"])
    caption = (
        f"The right answer has mass {RIGHT:g} and one wrong answer {MODE:g}: iid, and "
        "exclusion under three ways to spread the rest."
    )
    return lines(frame[["arm", "calls", "rate"]].drop_duplicates(), CALLS, SUCCESS, caption)


def _success(result: Case) -> Chart:
    frame = result.frame.melt(["calls"], ["iid", "exclusion"], "arm", "rate")
    return lines(frame, CALLS, SUCCESS, "Exact success against verifier calls.")


def _gains(result: Theorem) -> Iterator[Block]:
    gains = 100 * result.frame.groupby("calls")["gain"].agg(["min", "median", "max"])
    columns = {"least": "{min:.2f}", "median": "{median:.2f}", "greatest": "{max:.2f}"}
    yield table(gains.reset_index(), {"calls": "{calls}", **columns})


def _example(result: Theorem) -> Iterator[Block]:
    yield _tails(result)
    at_budget = result.example[result.example["calls"] == result.calls]
    yield table(at_budget, {"the rest of the mass": "{tail}", **COLUMNS})


def _loop(result: Theorem) -> Iterator[Block]:
    columns = {
        "policy": "{arm}",
        "exact": "{exact:.1%}",
        "observed (95% interval)": RATE,
        "generations, exact": "{exact_generations:.2f}",
        "generations, observed": "{generations:.2f}",
    }
    yield table(result.agreement, columns)
    yield keys.of_policies(result.agreement["arm"])


def _limits(result: Theorem) -> Iterator[Block]:
    columns = {
        "case": "{case}",
        "right mass": "{correct:g}",
        "policy": "{arm}",
        "solved (95% interval)": RATE,
        "wrong accept": "{fooled:.1%}",
    }
    yield table(result.limits, columns)
    yield note("With no support, the model never gives the right answer.")


def _budgets(result: Case) -> Iterator[Block]:
    yield table(result.frame, {"budget": "{calls}", **COLUMNS})


VIEWS: dict[type, View] = {
    Theorem: View(
        "Can excluding refuted answers ever do worse than best-of-N?",
        plain.of_theorem,
        {"sweep": _sweep, "example": _tails},
        {
            "why": Section("The gain of exclusion over the sweep, in points", _gains),
            "example": Section("A worked example, and what rejection pays", _example),
            "loop": Section("Real searches against the arithmetic", _loop, detail=True),
            "limits": Section("Searches in which one premise fails", _limits),
        },
    ),
    Case: View(
        "What does exclusion give on this distribution?",
        plain.of_case,
        {"success": _success},
        {"table": Section("At each budget", _budgets)},
    ),
}
