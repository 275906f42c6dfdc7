"""What a model answers: its peakedness, exact distributions, forecasts, and the set-up check."""

import math
from collections.abc import Iterator

import altair as alt
from markupsafe import Markup

from ratchet.charts import answers
from ratchet.display.charts import PERCENT, WHOLE, Chart, lines
from ratchet.display.html import fold, join, note, p, sample
from ratchet.display.labels import labels
from ratchet.display.tables import RATE, Format, table
from ratchet.report.views import keys, plain
from ratchet.report.views.arms import COSTS, FRONTIER_TITLE, frontier_table
from ratchet.report.views.view import Block, Section, View
from ratchet.studies.check import Findings
from ratchet.studies.distributions.exact import Distribution, Distributions
from ratchet.studies.distributions.forecast import Forecast, forecast
from ratchet.studies.distributions.peakedness import Peakedness

REFUTATIONS = 3


def _indices(result: Peakedness) -> Iterator[Block]:
    columns = {"estimator": "{estimator}", "index": "{value:.3f}"}
    columns |= {"95% interval": "{low:.3f} to {high:.3f}"}
    yield table(result.tables["Herfindahl index"], columns)
    said = (
        "Of {draws:,} draws, {no_answer} had no answer; {truncated} of those were cut off and "
        "{errors} failed."
    )
    totals = result.frame[["draws", "no_answer", "truncated", "errors"]].sum()
    yield note(
        "The plug-in estimator counts a draw as agreeing with itself, and so runs high. "
        + said.format_map(totals)
    )


def _tasks(result: Peakedness) -> Iterator[Block]:
    yield answers.answers_by_task(result)
    columns = {
        "task": "{task}",
        "distinct": "{distinct}",
        "index": "{herfindahl:.2f}",
        "among wrong": "{among_wrong:.2f}",
        "right": "{correct:.0%}",
    }
    yield fold(Markup("As a table"), table(result.frame, columns))


def _prediction(result: Peakedness) -> Iterator[Block]:
    if result.prediction is not None:
        columns = {
            "policy": "{arm}",
            "calls": "{calls}",
            "predicted": "{predicted:.2f}",
            "observed": "{observed:.2f}",
            "gap (95% interval)": "{gap_low:+.2f} to {gap_high:+.2f}",
            "agrees": "{agrees}",
        }
        yield table(result.prediction, columns)
        yield keys.of_policies(result.prediction["arm"])


def _one(result: Distribution | Distributions) -> Distribution:
    """The first task on which a few refutations come before the right answer, if there is one."""
    if isinstance(result, Distribution):
        return result
    ranked = (d for d in result.at(result[0].temperature) if d.rank and d.rank.low == d.rank.high)
    return next((d for d in ranked if d.rank and 1 < d.rank.low <= REFUTATIONS + 1), result[0])


def _refutations(result: Distribution | Distributions) -> Iterator[Block]:
    d = _one(result)
    yield p(sample(d.prompt))
    yield p(plain.of_distribution(d))
    yield answers.token_tree(d) if d is result else answers.likeliest_answers(d)
    wrong = [answer for answer in d.answers if answer not in (d.right or ())]
    shown = labels(d.answers)
    names = [shown[answer] for answer in wrong[:REFUTATIONS]]
    for count in range(1, len(names) + 1):
        if d.without(wrong[:count]):
            caption = f"After refuting {', '.join(names[:count])}."
            if d.right is not None:
                chance = plain.between(*d.right_after(wrong[:count]))
                caption += f" The next draw is right with probability {chance}."
            yield answers.token_tree(d, wrong[:count]).properties(description=caption)


def _rank(row: dict[str, float]) -> str:
    low, high = row["rank_low"], row["rank_high"]
    if math.isinf(high):
        return f"{low:.0f} or more"
    return f"{low:.0f}" if low == high else f"{low:.0f} to {high:.0f}"


def _bounds(result: Distributions) -> Iterator[Block]:
    spans: dict[str, Format] = {
        "chance of a right draw": "{correct_low:.3f} to {correct_high:.3f}",
        "Herfindahl": "{herfindahl_low:.3f} to {herfindahl_high:.3f}",
        "entropy (bits)": "{entropy_low:.2f} to {entropy_high:.2f}",
        "unexplored": "{unexplored:.1%}",
        "positions": "{positions:.0f}",
    }
    first = result.at(result[0].temperature)
    yield table(first.frame, {"task": "{task}", "rank of the right answer": _rank, **spans})
    if len(first) < len(result):
        means = result.frame.groupby("temperature").mean(numeric_only=True).reset_index()
        yield table(means, {"temperature (means over tasks)": "{temperature:g}", **spans})


def _forecast_rates(result: Forecast) -> Chart:
    x = alt.X("calls:Q", title="budget of verifier calls", axis=WHOLE)
    y = alt.Y("rate:Q", title="forecast solve rate", axis=PERCENT)
    caption = "Each policy's forecast solve rate at every budget. No search was run."
    return lines(result.frame[["arm", "calls", "rate"]], x, y, caption)


def _forecast_costs(result: Forecast) -> Iterator[Block]:
    costs = {name: form for name, form in COSTS.items() if name != "model tokens"}
    bounds = "certain bounds" if result.exact else "bounds, with unseen answers and sampling error"
    yield table(result.final, {"policy": "{arm}", f"solved ({bounds})": RATE, **costs})
    yield note(f"{FRONTIER_TITLE}:")
    yield frontier_table(result.frontier)


def _foreseen(result: Distributions) -> Iterator[Block]:
    if all(d.right is not None for d in result):
        found = forecast(result.at(result[0].temperature))
        yield p(plain.of_forecast(found))
        yield _forecast_rates(found)
        yield keys.of_policies(found.final["arm"])
        yield from _forecast_costs(found)


QUESTION = "Which answers does the model give, and exactly how often?"
ONE_TASK = Section("One task, refutation by refutation", _refutations)
VIEWS: dict[type, View] = {
    Peakedness: View(
        "How often does the model repeat itself?",
        plain.of_peakedness,
        {"distinct": answers.rarefaction, "answers": answers.answers_by_task},
        {
            "indices": Section("The Herfindahl index: the chance that two draws agree", _indices),
            "tasks": Section("Each task's answers", _tasks),
            "prediction": Section("Distinct answers verified, on other draws", _prediction),
        },
    ),
    Distribution: View(
        QUESTION,
        plain.of_distribution,
        {"answers": answers.likeliest_answers, "tree": answers.token_tree},
        {"refutations": ONE_TASK},
    ),
    Distributions: View(
        QUESTION,
        plain.of_distributions,
        {
            "tree": lambda result: answers.token_tree(_one(result)),
            "answers": lambda result: answers.likeliest_answers(_one(result)),
        },
        {
            "refutations": ONE_TASK,
            "bounds": Section(
                "Bounds that hold wherever the unexplored mass lies", _bounds, detail=True
            ),
            "forecast": Section("What each policy will solve", _foreseen),
        },
        lambda result: note(join("The chart is of this task:", sample(_one(result).prompt))),
    ),
    Forecast: View(
        "What will each policy solve, and at what cost?",
        plain.of_forecast,
        {"rates": _forecast_rates},
        {"costs": Section("At the full budget", _forecast_costs)},
        lambda result: keys.of_policies(result.final["arm"]),
    ),
    Findings: View(
        "Is this set-up ready to run?",
        plain.headline,
        {},
        {"findings": Section("Findings", lambda result: [table(result.frame)])},
    ),
}
