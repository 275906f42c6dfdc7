"""What arms solved on the same tasks and what that cost: runs, advice, and plain searches."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd
from markupsafe import Markup

from ratchet.charts import arms
from ratchet.display import browser as searches
from ratchet.display.charts import Chart
from ratchet.display.html import fill, fold, join, note
from ratchet.display.tables import RATE, Format, table
from ratchet.draws.spending import money
from ratchet.experiment.outcomes import FAULTS, Outcomes
from ratchet.experiment.runs import Runs, by_task
from ratchet.report.views import flips, keys, plain
from ratchet.report.views.view import Block, Section, View
from ratchet.search.receipt import SIDE_CHECKS
from ratchet.stats.comparison import Comparison
from ratchet.stats.intervals import three_digits
from ratchet.studies.advice import Advice
from ratchet.studies.exclusion.study import ExclusionStudy
from ratchet.studies.solutions import Solutions

FRONTIER_TITLE = "The best value, at each price of a verifier call"
SOLVED = {"arm": "{arm}", "solved (95% interval)": RATE}
MONEY = {
    "cost": "money a task",
    "judge_cost": "the judge's part",
    "cost_per_solved": "money a solved task",
}
COSTS = {
    "verifier calls": "{verifier_calls:.2f}",
    "generations": "{generations:.2f}",
    "model tokens": "{model_tokens:.0f}",
}


def comparison_table(comparisons: Sequence[Comparison], labels: Sequence[str] = ()) -> Markup:
    rows = [
        {
            "comparison": f"{label}{c.a} − {c.b}",
            **_gap(c),
            "verdict": c.verdict + (f" ({c.doubt})" if c.doubt else ""),
            "p": "<0.001" if c.p_adjusted < 0.001 else fill("{:.3f}", c.p_adjusted),
            "tasks up": len(c.gained),
            "down": len(c.lost),
        }
        for c, label in zip(comparisons, labels or [""] * len(comparisons), strict=True)
    ]
    return table(pd.DataFrame(rows))


def _gap(c: Comparison) -> dict[str, str]:
    if not c.rates:
        return {"score (95% interval)": fill("{0.delta:+.3g} ({0.low:+.3g} to {0.high:+.3g})", c)}
    points = (100 * share for share in (c.delta, c.low, c.high))
    return {"points (95% interval)": fill("{:+.1f} ({:+.1f} to {:+.1f})", *points)}


def money_columns(frame: pd.DataFrame) -> dict[str, Format]:
    def of(column: str, row: Any) -> str:
        return money(row[column])

    return {title: partial(of, column) for column, title in MONEY.items() if column in frame}


def cost_table(frame: pd.DataFrame, outcomes: Outcomes) -> Iterator[Block]:
    replies = outcomes.frame.groupby("arm")["reply_tokens"].mean(skipna=False)
    columns: dict[str, Format] = {**SOLVED, **COSTS}
    has_prompts = replies.any() and outcomes.frame["prompt_tokens"].any()
    if has_prompts:
        columns["reply tokens"] = "{reply_tokens:.0f}"
    columns |= {name.replace("_", " "): f"{{{name}:.1f}}" for name in SIDE_CHECKS if name in frame}
    columns |= money_columns(frame)
    if "ran_out" in frame:
        columns["logs run out"] = lambda row: three_digits(row["ran_out"])
        columns["solved at most"] = "{rate_at_most:.1%}"
    yield table(frame.assign(reply_tokens=frame["arm"].map(replies)), columns)
    prompts = " Model tokens include the prompt's." if has_prompts else ""
    judge = " Money includes the judge's." if "judge_cost" in frame else ""
    apart = f" {outcomes._bill}" if isinstance(outcomes, Runs) else ""
    yield note(f"Costs are means for a task.{prompts}{judge}{apart}".rstrip())
    yield _fault_table(frame)


def _fault_table(frame: pd.DataFrame) -> Markup:
    faults = {name.replace("_", " "): f"{{{name}}}" for name in FAULTS if frame[name].any()}
    columns = {"arm": "{arm}", "rejected redraws": "{rejected:.2f}"}
    columns |= {"compliance": "{compliance:.0%}", **faults}
    said = (
        "Rejected redraws are a task's draws that were thrown away as already refuted. Any other "
        "columns count faults over all the searches."
    )
    summary = f"Redraws and faults ({', '.join(faults) or 'no faults'})"
    return fold(Markup.escape(summary), join(table(frame, columns), note(said)))


def _comparisons(result: ExclusionStudy | Runs) -> Iterator[Block]:
    if result.comparisons:
        yield arms.differences(result)
        yield comparison_table(result.comparisons)
        rows = "every row but the first" if getattr(result, "primary", None) else "every row"
        yield note(
            "p is the chance of so large a difference by luck alone. Tasks up and down are those "
            "on which the first arm did better, and worse. "
            f"Method: {result.comparisons[0].method}, with Holm's adjustment on {rows}."
        )


def _flips_of_runs(runs: Runs) -> Iterator[Block]:
    receipts = by_task(runs.receipts)
    for found in runs.comparisons:
        yield flips.of_searches(found, runs, receipts, room=flips.ROOM // len(runs.comparisons))


def frontier_table(spans: pd.DataFrame) -> Markup:
    ends = spans[["r_from", "r_to"]].map(three_digits)
    columns = {"best value": "{arm}", "from a call worth, in draws": "{r_from}", "to": "{r_to}"}
    return table(spans.assign(**ends), columns)


def _answers(result: Solutions) -> Iterator[Block]:
    columns = {"task": "{task}", "answer": "{answer}", "ended": "{stop_reason}"}
    columns |= {"verifier calls": "{verifier_calls}", "generations": "{generations}"}
    yield table(result.runs.frame, columns)


def _advice(result: Advice) -> Iterator[Block]:
    def judged(row: Any) -> str:
        value = row["net" if "net" in result.frame else "cost_per_solved"]
        return f"{money(value)} ({money(row['low'])} to {money(row['high'])})"

    by = "net gain a task" if "net" in result.frame else "cost a solved task"
    columns: dict[str, Format] = {"arm": "{arm}", "solved": "{rate:.1%}"}
    columns |= {"cost a task": lambda row: money(row["cost"]), f"{by} (95% interval)": judged}
    columns["chance that it is best"] = lambda row: plain.chance(row["chance"])
    yield table(result.frame, columns)


def _curve(cost: str, result: ExclusionStudy | Runs) -> Chart:
    return arms.curve(result, cost) if result.arms else None


FIGURES: dict[str, Callable[[Any], Chart]] = {
    "calls": partial(_curve, "verifier_calls"),
    "generations": partial(_curve, "generations"),
    "tokens": partial(_curve, "model_tokens"),
    "differences": lambda result: arms.differences(result) if result.comparisons else None,
}
COSTS_TITLE = "What each arm solved, and what it cost"
COMPARISONS = Section("Paired comparisons", _comparisons)
VIEWS: dict[type, View] = {
    Runs: View(
        "What did each arm solve?",
        plain.of_runs,
        {"rates": arms.rates, **FIGURES},
        {
            "costs": Section(COSTS_TITLE, lambda runs: cost_table(runs.summary(), runs)),
            "comparisons": COMPARISONS,
            "flips": Section(flips.TITLE, _flips_of_runs),
            "searches": Section(searches.TITLE, lambda runs: [searches.browser([runs])]),
        },
        keys.of_runs,
    ),
    Advice: View(
        "Which policy should be used?",
        plain.of_advice,
        {"value": arms.value},
        {"arms": Section("Each arm", _advice)},
        lambda result: keys.of_policies(result.frame["arm"]),
    ),
    Solutions: View(
        "Which tasks have a verified answer?",
        plain.of_solutions,
        {"endings": lambda result: arms.endings(result.runs)},
        {
            "answers": Section("The answers", _answers),
            "receipts": Section(searches.TITLE, lambda result: [searches.browser([result.runs])]),
        },
        lambda result: keys.of_runs(result.runs),
    ),
}
