"""Any two runs, or two sets of scores, compared task by task."""

from collections.abc import Iterator
from dataclasses import replace

from markupsafe import Markup

from ratchet.charts import arms
from ratchet.display import browser as searches
from ratchet.display.charts import Chart
from ratchet.display.html import fill, note
from ratchet.display.tables import Format, table
from ratchet.experiment.runs import by_task
from ratchet.report.views import flips, keys, plain
from ratchet.report.views.arms import comparison_table, money_columns
from ratchet.report.views.view import Block, Section, View
from ratchet.stats.comparison import Comparison
from ratchet.studies.compare import SPENT, Paired


def _named(result: Paired) -> Comparison:
    """Two arms of one run go by their own names."""
    a, b = result._arms if result.runs else "AB"
    return replace(result.comparison, a=a, b=b)


def _key(result: Paired) -> Markup:
    if result.runs:
        return keys.of_runs(result.runs, result._arms)
    return keys.of_arms({side: result.setup[side] for side in "AB"})


def _difference(result: Paired) -> Chart:
    return arms.paired([_named(result)], result.runs.arms if result.runs else "AB")


def _comparison(result: Paired) -> Iterator[Block]:
    yield comparison_table([_named(result)])
    if result.runs:
        yield flips.of_searches(_named(result), result.runs, by_task(result.runs.receipts))
    else:
        form = ".0%" if result.comparison.rates else ".3g"
        yield table(result.frame, {"task": "{task}", "A": f"{{A:{form}}}", "B": f"{{B:{form}}}"})


def _costs(result: Paired) -> Iterator[Block]:
    found = _named(result)
    names = {"A": found.a, "B": found.b}
    if len(result.costs):
        spent = {name.replace("_", " "): f"{{{name}:.1f}}" for name in SPENT}
        columns: dict[str, Format] = {"run": lambda row: names[row["run"]], "solved": "{rate:.1%}"}
        yield table(result.costs, columns | spent | money_columns(result.costs))
        yield note("Means for a task.")
    yield table(result.differences, {"setting": "{setting}", found.a: "{A}", found.b: "{B}"})


def _searches(result: Paired) -> Iterator[Block]:
    if result.runs:
        yield searches.browser([result.runs], first=result._arms)


VIEWS: dict[type, View] = {
    Paired: View(
        lambda result: fill("Does “{0.a}” beat “{0.b}”?", _named(result)),
        lambda result: plain.of_pair(_named(result)),
        {"difference": _difference},
        {
            "costs": Section("What each solved, and what it cost", _costs),
            "flips": Section("The comparison, and the flipped tasks", _comparison),
            "searches": Section(searches.TITLE, _searches),
        },
        _key,
    ),
}
