"""Exclusion on trial: the A/B, and a replayed log."""

from collections.abc import Iterator

import pandas as pd
from markupsafe import Markup

from ratchet.charts import answers, arms
from ratchet.display import browser as searches
from ratchet.display.html import note, p
from ratchet.display.tables import RATE, table
from ratchet.report.views import flips, keys, plain
from ratchet.report.views.arms import (
    COMPARISONS,
    COSTS_TITLE,
    FIGURES,
    FRONTIER_TITLE,
    cost_table,
    frontier_table,
)
from ratchet.report.views.view import Block, Section, View
from ratchet.studies.exclusion.ab import AB
from ratchet.studies.exclusion.replay import Replay
from ratchet.studies.exclusion.study import EXCLUDING, ExclusionStudy


def _costs(result: ExclusionStudy) -> Iterator[Block]:
    if not result.arms:
        return
    frame = pd.DataFrame({"arm": name, **arm} for name, arm in result.arms.items())
    yield from cost_table(frame, result.outcomes)
    for cost in ("generations", "model_tokens"):
        yield arms.curve(result, cost) if result.frame[cost].any() else None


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


EXCLUSION_SECTIONS = {
    "comparisons": COMPARISONS,
    "costs": Section(COSTS_TITLE, _costs),
    "flips": Section(flips.TITLE, _flips),
    "searches": Section(searches.TITLE, _searches),
    "frontier": Section(FRONTIER_TITLE, _frontier, detail=True),
    "premises": Section("What exclusion needs, as measured", _premises, detail=True),
}
VIEWS: dict[type, View] = {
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
}
