"""Charts of arms that were run on the same tasks."""

import math
from collections.abc import Iterable, Sequence

import altair as alt
import pandas as pd

from ratchet.display.charts import PERCENT, WHOLE, Chart, Single, intervals, lines, width_beside
from ratchet.display.palette import by_arm, colours
from ratchet.errors import InputError
from ratchet.experiment.outcomes import Outcome, Outcomes
from ratchet.experiment.runs import Runs
from ratchet.stats.comparison import Comparison
from ratchet.studies.advice import Advice
from ratchet.studies.exclusion.study import ExclusionStudy

PRICES = [0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000]

Searches = Outcomes | ExclusionStudy | pd.DataFrame


def _outcomes(runs: Searches) -> Outcomes:
    if isinstance(runs, pd.DataFrame) and len(runs) and set(runs) >= set(Outcome._fields):
        return Outcomes(runs.reset_index(drop=True))
    found = runs.outcomes if isinstance(runs, ExclusionStudy) else runs
    if not isinstance(found, Outcomes):
        raise InputError("this chart takes runs, an A/B, a replay, or some rows of `runs.frame`")
    return found


def _all_arms(outcomes: Outcomes) -> list[str]:
    """Some rows of `runs.frame` remember the other arms, so that each keeps its colour."""
    return [*outcomes.frame.attrs.get("arms", ()), *outcomes.arms]


def rates(runs: Searches) -> Chart:
    """Each arm's solve rate, with its interval. `runs` may be an A/B, or rows of `runs.frame`."""
    outcomes = _outcomes(runs)
    return rates_by_name(outcomes.summary(), outcomes.arms, _all_arms(outcomes))


def rates_by_name(summary: pd.DataFrame, names: Iterable[str], arms: Iterable[str]) -> Chart:
    frame = summary[["arm", "low", "high"]].assign(name=list(names), estimate=summary["rate"])
    if (frame := frame.dropna()).empty:
        return None
    caption = "The share of tasks that each arm solves, with its 95% interval."
    return intervals(frame, "tasks solved (%)", caption, by_arm(arms, shown=()))


def curve(runs: Searches, cost: str = "verifier_calls") -> Chart:
    """Solve rate against `verifier_calls`, `generations` or `model_tokens`.

    An arm that never verifies has no place on the axis of calls, nor has one that walks the token
    tree on the axis of generations, so they are left out there.
    """
    outcomes = _outcomes(runs)
    if (frame := outcomes.curve(cost)).empty:
        return None
    spent = outcomes.frame.groupby("arm")[[cost, "explored"]].sum()
    pays_otherwise = (spent[cost] == 0) | ((spent["explored"] > 0) & (cost == "generations"))
    words = cost.replace("_", " ")
    x = alt.X(f"{cost}:Q", title=f"{words} spent on a task", axis=WHOLE)
    if cost == "model_tokens":
        x = x.scale(type="log", nice=False).title(f"{words} spent on a task (log scale)")
    else:
        x = x.scale(zero=False, nice=False, padding=8)
    y = alt.Y("rate:Q", title="tasks solved", axis=PERCENT)
    caption = f"The share of tasks solved against {words} spent, within the budget of calls."
    if left_out := [arm for arm in outcomes.arms if pays_otherwise[arm]]:
        caption += f" Left out, since they pay in other ways: {', '.join(left_out)}."
    return lines(frame[~frame["arm"].map(pays_otherwise)], x, y, caption, _all_arms(outcomes))


def differences(runs: Runs | ExclusionStudy) -> Chart:
    """The paired differences in `runs.comparisons`, with their intervals."""
    arms = _outcomes(runs).arms
    if not getattr(runs, "comparisons", None):
        raise InputError("a chart of differences takes runs or a study with arms to compare")
    return paired(runs.comparisons, arms)


def paired(comparisons: Sequence[Comparison], arms: Iterable[str]) -> Chart:
    rows = [(f"{c.a} − {c.b}", c.a, c.delta, c.low, c.high) for c in comparisons]
    frame = pd.DataFrame(rows, columns=["name", "arm", "estimate", "low", "high"])
    caption = "Differences between arms on the same tasks, with 95% intervals."
    channels = by_arm(arms, shown=())
    if not all(c.rates for c in comparisons):
        return intervals(frame, "difference in score", caption, channels, scale=1)
    return intervals(frame, "difference in solve rate (points)", caption, channels)


def endings(runs: Runs) -> Chart:
    frame = runs.frame["stop_reason"].value_counts().reset_index(name="searches")
    caption = "How the searches ended. An accepted answer is one that the verifier passed."
    width = width_beside(frame["stop_reason"])
    bars = Single(frame, width=width, height=alt.Step(22), description=caption)
    return bars.mark_bar(color=colours(runs.arms)[runs.arms[0]]).encode(
        x=alt.X("searches:Q", axis=WHOLE), y=alt.Y("stop_reason:N", sort=None, title=None)
    )


def value(advice: Advice) -> Chart:
    """What each arm is judged by. An arm that may solve nothing has no finite price to show."""
    is_net = "net" in advice.frame
    estimate = advice.frame["net" if is_net else "cost_per_solved"]
    frame = advice.frame[["arm", "low", "high"]].assign(name=advice.frame["arm"], estimate=estimate)
    shown = frame.replace(math.inf, math.nan).dropna()
    if shown.empty:
        return None
    title = "net gain a task" if is_net else "cost a solved task"
    caption = f"Each arm's {title} at the prices given, with its 95% interval."
    return intervals(shown, title, caption, by_arm(frame["arm"], shown=()), scale=1)


def frontier(result: ExclusionStudy) -> Chart:
    if not result.arms or (arms := result.priced.query("rate > 0 and verifier_calls > 0")).empty:
        return None
    frame = arms.merge(pd.DataFrame({"r": PRICES}), how="cross")
    value = frame["rate"] / (frame["generations"] + frame["r"] * frame["verifier_calls"])
    frame["value"] = value / value.groupby(frame["r"]).transform("max")
    x = alt.X("r:Q", title="price of a call, in draws (log scale)").scale(type="log")
    y = alt.Y("value:Q", title="value, against the best arm", axis=PERCENT)
    caption = (
        "Tasks solved for each unit of cost, as the price of a verifier call rises. "
        "Positions of a walk are priced as the draws that they would buy."
    )
    return lines(frame[["arm", "r", "value"]], x, y, caption, result.arms)
