"""Arms on the same tasks: runs, the A/B, a replayed log, any two runs, and plain searches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from markupsafe import Markup

from ratchet.charts import answers, arms
from ratchet.charts.marks import Chart
from ratchet.experiment.outcomes import FAULTS, Outcomes
from ratchet.experiment.runs import Runs, by_task
from ratchet.models.spending import money
from ratchet.report import searches
from ratchet.report.html import fill, fold, join, note, p
from ratchet.report.tables import RATE, Format, table
from ratchet.report.views import flips, keys, plain
from ratchet.report.views.view import Block, Section, View
from ratchet.search.receipt import AIDS
from ratchet.stats.comparison import Comparison
from ratchet.stats.intervals import three_digits
from ratchet.studies.ab import AB
from ratchet.studies.advice import Advice
from ratchet.studies.compare import SPENT, Paired
from ratchet.studies.exclusion import EXCLUDING, ExclusionStudy
from ratchet.studies.replay import Replay
from ratchet.studies.solutions import Solutions

FRONTIER_TITLE = "The best value, at each price of a verifier call"
SOLVED = {"arm": "{arm}", "solved (95% interval)": RATE}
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


def _money_columns(frame: pd.DataFrame) -> dict[str, Format]:
    if "cost" not in frame:
        return {}
    return {
        "money a task": lambda row: money(row["cost"]),
        "money a solved task": lambda row: money(row["cost_per_solved"]),
    }


def _cost_table(frame: pd.DataFrame, outcomes: Outcomes) -> Iterator[Block]:
    replies = outcomes.frame.groupby("arm")["reply_tokens"].mean(skipna=False)
    columns: dict[str, Format] = {**SOLVED, **COSTS}
    if replies.any():
        columns["reply tokens"] = "{reply_tokens:.0f}"
    columns |= {name.replace("_", " "): f"{{{name}:.1f}}" for name in AIDS if name in frame}
    columns |= _money_columns(frame)
    if "ran_out" in frame:
        columns["logs run out"] = lambda row: three_digits(row["ran_out"])
        columns["solved at most"] = "{rate_at_most:.1%}"
    yield table(frame.assign(reply_tokens=frame["arm"].map(replies)), columns)
    prompts = " Model tokens include the prompt's." if replies.any() else ""
    yield note(f"Costs are means for a task.{prompts}")
    yield _fault_table(frame)


def _fault_table(frame: pd.DataFrame) -> Markup:
    faults = {name.replace("_", " "): f"{{{name}}}" for name in FAULTS if frame[name].any()}
    columns = {"arm": "{arm}", "rejected redraws": "{rejected:.2f}"}
    columns |= {"compliance": "{compliance:.0%}", **faults}
    said = (
        "Rejected redraws are a task's draws that were thrown away as already refuted. Any other "
        "columns count faults over all the searches."
    )
    summary = f"Redraws, and faults: {', '.join(faults) or 'none'}"
    return fold(Markup.escape(summary), join(table(frame, columns), note(said)))


def _costs(result: ExclusionStudy) -> Iterator[Block]:
    if not result.arms:
        return
    frame = pd.DataFrame({"arm": name, **arm} for name, arm in result.arms.items())
    yield from _cost_table(frame, result.outcomes)
    for cost in ("generations", "model_tokens"):
        yield arms.curve(result, cost) if result.frame[cost].any() else None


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


def _flips(result: ExclusionStudy) -> Iterator[Block]:
    if isinstance(result, AB) and result.primary:
        yield flips.of_searches(result.primary, result.outcomes, result.receipts)
    if isinstance(result, Replay) and result.primary:
        yield flips.of_replay(result.primary, result)


def _searches(result: ExclusionStudy) -> Iterator[Block]:
    pair = [arm for arm in (result.roles.baseline, result.roles.treatment) if arm]
    if isinstance(result, AB):
        yield searches.browser([result.runs], first=pair)
    if isinstance(result, Replay) and result._examples:
        kept = result._examples.frame["task"].nunique()
        yield note(
            f"These are examples, for {kept:,} of the {len(result.log.tasks):,} tasks: each is "
            "played in one order of its samples, if possible one in which the arms differ."
        )
        yield searches.browser([result._examples], first=pair)


def _question(result: ExclusionStudy) -> str:
    treatment, baseline, _ = result.roles
    what, than = "excluding refuted answers", ""
    if treatment and result.plans[treatment].policy.function not in EXCLUDING:
        what, than = treatment, f" than {baseline or 'best-of-N'}"
    if isinstance(result, Replay):
        return f"Would {what} have solved more tasks{than} on this log?"
    return f"Does {what} solve more tasks{than} for the same verifier calls?"


def _key(result: ExclusionStudy) -> Markup:
    plans = result.plans if result.arms else {}
    return keys.of_arms({arm: plan.about or "A custom policy." for arm, plan in plans.items()})


def frontier_table(spans: pd.DataFrame) -> Markup:
    ends = spans[["r_from", "r_to"]].map(three_digits)
    columns = {"best value": "{arm}", "from a call worth, in draws": "{r_from}", "to": "{r_to}"}
    return table(spans.assign(**ends), columns)


def _frontier(result: ExclusionStudy) -> Iterator[Block]:
    if (chart := arms.frontier(result)) is not None:
        yield frontier_table(result.frontier)
        yield chart


def _premises(result: ExclusionStudy) -> Iterator[Block]:
    if result.primary:
        yield table(result.premises[["premise", "holds", "measured"]])
        yield note(
            "Soundness is a verifier that never errs, and support a right answer that can be "
            f"drawn at all. Kind of verifier: {result.setup['verifier']}."
        )


def _forecast(result: AB) -> Iterator[Block]:
    if result.calibration is not None:
        columns = {
            "arm": "{arm}",
            "forecast (sampling error)": "{forecast:.1%} ({low:.1%} to {high:.1%})",
            "observed": "{observed:.1%}",
            "agrees": "{agrees}",
            "if all unexplored mass is right": "{at_most:.1%}",
            "why not": "{cause}",
        }
        yield table(result.calibration, columns)


def _pilot(result: AB) -> Iterator[Block]:
    if result.pilot is not None:
        columns = {"kind of task": "{band}", "temperature": "{temperature:g}", "tasks": "{tasks}"}
        yield table(result.pilot, columns | {"iid solves (95% interval)": RATE})


def _log(result: Replay) -> Iterator[Block]:
    errors = sum(task.errors for task in result.peakedness.tasks)
    yield p(
        f"{result.log.samples:,} samples, {errors} of them errors. {result.peakedness.headline}"
    )
    yield p(result.reading)
    columns = {"task": "{task}", "end of the reply": "{text}", "read as": "{answer}"}
    yield table(result.disagreements, columns | {"gold": "{gold}", "labelled right": "{logged}"})
    yield answers.rarefaction(result.peakedness)
    passes = pd.DataFrame(result.pass_at.items(), columns=["k", "rate"])
    yield table(passes, {"k": "{k}", "pass@k": "{rate:.1%}"})
    if result.pass_at and result.peakedness.frame["no_answer"].any():
        yield note(
            "A reply with no answer counts in k and costs iid no call, so iid can do better."
        )
    conflicts = pd.DataFrame(result.log.conflicts, columns=["task", "answer"])
    yield p(f"{len(conflicts)} answers were both accepted and refuted.")
    yield table(conflicts, {"task": "{task}", "answer": "{answer}"})


def _named(result: Paired) -> Comparison:
    """Two arms of one run go by their own names."""
    a, b = result._arms if result.runs else "AB"
    return replace(result.comparison, a=a, b=b)


def _paired_key(result: Paired) -> Markup:
    if result.runs:
        return keys.of_runs(result.runs, result._arms)
    return keys.of_arms({side: result.setup[side] for side in "AB"})


def _difference(result: Paired) -> Chart:
    return arms.paired([_named(result)], result.runs.arms if result.runs else "AB")


def _paired(result: Paired) -> Iterator[Block]:
    yield comparison_table([_named(result)])
    if result.runs:
        yield flips.of_searches(_named(result), result.runs, by_task(result.runs.receipts))
    else:
        form = ".0%" if result.comparison.rates else ".3g"
        yield table(result.frame, {"task": "{task}", "A": f"{{A:{form}}}", "B": f"{{B:{form}}}"})


def _paired_costs(result: Paired) -> Iterator[Block]:
    found = _named(result)
    names = {"A": found.a, "B": found.b}
    if len(result.costs):
        spent = {name.replace("_", " "): f"{{{name}:.1f}}" for name in SPENT}
        columns: dict[str, Format] = {"run": lambda row: names[row["run"]], "solved": "{rate:.1%}"}
        yield table(result.costs, columns | spent | _money_columns(result.costs))
        yield note("Means for a task.")
    yield table(result.differences, {"setting": "{setting}", found.a: "{A}", found.b: "{B}"})


def _paired_searches(result: Paired) -> Iterator[Block]:
    if result.runs:
        yield searches.browser([result.runs], first=result._arms)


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
    yield table(result.frame, columns | {"chance that it is best": "{chance:.0%}"})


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
EXCLUSION_SECTIONS = {
    "comparisons": COMPARISONS,
    "costs": Section(COSTS_TITLE, _costs),
    "flips": Section(flips.TITLE, _flips),
    "searches": Section(searches.TITLE, _searches),
    "frontier": Section(FRONTIER_TITLE, _frontier, detail=True),
    "premises": Section("What exclusion needs, as measured", _premises, detail=True),
}
VIEWS: dict[type, View] = {
    Runs: View(
        "What did each arm solve?",
        plain.of_runs,
        {"rates": arms.rates, **FIGURES},
        {
            "costs": Section(COSTS_TITLE, lambda runs: _cost_table(runs.summary(), runs)),
            "comparisons": COMPARISONS,
            "flips": Section(flips.TITLE, _flips_of_runs),
            "searches": Section(searches.TITLE, lambda runs: [searches.browser([runs])]),
        },
        keys.of_runs,
    ),
    AB: View(
        _question,
        plain.of_exclusion,
        FIGURES | {"frontier": arms.frontier},
        {
            **EXCLUSION_SECTIONS,
            "forecast": Section("Forecast beside outcome", _forecast, detail=True),
            "pilot": Section("The pilot, on other tasks", _pilot, detail=True),
        },
        _key,
    ),
    Replay: View(
        _question,
        plain.of_exclusion,
        FIGURES
        | {"frontier": arms.frontier, "distinct": lambda r: answers.rarefaction(r.peakedness)},
        {"log": Section("The log", _log), **EXCLUSION_SECTIONS},
        _key,
    ),
    Paired: View(
        lambda result: fill("Does {0.a} beat {0.b}?", _named(result)),
        lambda result: plain.of_pair(_named(result)),
        {"difference": _difference},
        {
            "costs": Section("What each solved, and what it cost", _paired_costs),
            "flips": Section("The comparison, and the flipped tasks", _paired),
            "searches": Section(searches.TITLE, _paired_searches),
        },
        _paired_key,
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
