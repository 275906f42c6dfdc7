"""For each part of a system: its metric, intact and lesioned, and what the delta shows."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd

from ratchet.errors import InputError
from ratchet.experiment.result import Result, records
from ratchet.stats.comparison import INCONCLUSIVE, Comparison, adjusted, compare
from ratchet.studies.ablation.lesion import Bench, Lesion, Scores

TAUTOLOGICAL, MECHANISTIC, CAPABILITY = "tautological", "mechanistic", "capability"


@dataclass(frozen=True)
class Condition:
    """A measurement, with the facts about it that are declared before it runs."""

    name: str
    metric: str
    measure: Callable[[], Scores] | None
    """None where the condition is deferred, and `command` then says how to run it."""
    task_success: bool = False
    wired: bool = False
    command: str = ""
    built_in: str = ""
    """Why the tasks or the baseline guarantee a gain, if they do. That makes it a wiring check."""
    about: str = ""
    """What the part is."""


@dataclass(frozen=True)
class Measured:
    name: str
    metric: str
    unmeasured: str | None = None
    """Why there is no number: deferred, failed or void."""
    comparison: Comparison | None = None
    inference: str | None = None
    notes: str = ""
    scores: Scores | None = field(default=None, repr=False, compare=False)
    built_in: bool = False
    about: str = ""

    @property
    def by_task(self) -> pd.DataFrame:
        """Each task's mean score in both arms, and how many of its attempts raised."""
        intact, lesioned, _, _, attempts = self.scores or Scores({}, {})
        errors = {} if attempts is None else attempts.groupby("task")["error"].count().to_dict()
        rows = [(task, intact[task], lesioned[task], errors.get(task, 0)) for task in intact]
        return pd.DataFrame(rows, columns=["task", "intact", "lesioned", "errors"])

    @property
    def flipped(self) -> pd.DataFrame:
        """The rows of `by_task` on which the arms differ."""
        found, tasks = self.comparison, self.by_task
        return tasks[tasks["task"].isin([*found.gained, *found.lost] if found else [])]

    @property
    def attempts(self) -> pd.DataFrame | None:
        """For a `Lesion`, a row for each task, arm and repeat, with its score and any error."""
        return self.scores.attempts if self.scores else None

    @property
    def status(self) -> str:
        if self.comparison is None:
            return str(self.unmeasured)
        if self.comparison.above:
            return "load-bearing"
        return "harmful" if self.comparison.below else "not load-bearing"

    @property
    def finding(self) -> str:
        """The status, or "unresolved" where the tasks neither show a gain nor rule one out."""
        in_doubt = self.comparison and self.comparison.verdict == INCONCLUSIVE
        return "unresolved" if in_doubt else self.status

    def to_dict(self) -> dict[str, Any]:
        numbers = {
            "intact": "mean_a",
            "lesioned": "mean_b",
            "delta": "delta",
            "low": "low",
            "high": "high",
            "p": "p_adjusted",
            "tasks": "tasks",
        }
        return {
            "name": self.name,
            "status": self.status,
            "finding": self.finding,
            "inference": self.inference,
            **{key: getattr(self.comparison, name, None) for key, name in numbers.items()},
            "load_bearing": self.comparison and self.comparison.above,
            "built_in": self.built_in,
            "metric": self.metric,
            "notes": self.notes,
        }


@dataclass(frozen=True, repr=False)
class Scorecard(Result):
    rows: list[Measured]
    setup: dict[str, Any]

    def __getitem__(self, name: str) -> Measured:
        """A condition, with its `by_task`, `flipped` and `attempts`."""
        return {row.name: row for row in self.rows}[name]

    @property
    def ran(self) -> list[Measured]:
        return [row for row in self.rows if row.status != "deferred"]

    @property
    def all_load_bearing(self) -> bool:
        """False if nothing ran, since then nothing was shown."""
        return {row.status for row in self.ran} == {"load-bearing"}

    @property
    def capability_count(self) -> int:
        return sum(row.inference == CAPABILITY for row in self.rows)

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame([row.to_dict() for row in self.rows])

    @property
    def headline(self) -> str:
        findings = Counter(row.finding for row in self.rows if not row.built_in)
        counts = ", ".join(f"{count} {finding}" for finding, count in findings.items())
        helpful = sum(r.inference == CAPABILITY and r.status == "load-bearing" for r in self.rows)
        of_them = f", and {helpful} of those show a gain" if self.capability_count else ""
        measured = (
            f"{self.capability_count} of {len(self.ran)} conditions measure task success on tasks "
            f"solvable without the part{of_them}."
        )
        if not (built_in := [row.name for row in self.rows if row.built_in]):
            return f"{measured} In all: {counts}."
        left_out = f"Not counted, since their gain was built in: {', '.join(built_in)}."
        return f"{measured} {left_out}" + (f" The rest: {counts}." if counts else "")

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {"": self.frame.drop(columns=["status", "load_bearing", "built_in", "tasks"])}

    def to_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {
            "conditions": records(self.frame),
            "capability_count": self.capability_count,
        }
        for condition, row in zip(found["conditions"], self.rows, strict=True):
            condition |= {"by_task": records(row.by_task), "flipped": list(row.flipped["task"])}
        return found | {"headline": self.headline, "setup": self.setup}


def scorecard(lesions: Iterable[Lesion | Condition]) -> Scorecard:
    """A part is load-bearing if its interval lies above zero, after Holm's adjustment."""
    bench = Bench()
    conditions = [_condition(lesion, bench) for lesion in lesions]
    names = [condition.name for condition in conditions]
    if not names or len(set(names)) < len(names):
        raise InputError(f"a scorecard needs conditions with distinct names, not {names}")
    rows = [replace(_row(condition), about=condition.about) for condition in conditions]
    family = iter(adjusted([row.comparison for row in rows if row.comparison]))
    rows = [replace(row, comparison=next(family)) if row.comparison else row for row in rows]
    return Scorecard(rows, {})


def _condition(lesion: Lesion | Condition, bench: Bench) -> Condition:
    if isinstance(lesion, Condition):
        return lesion
    if not isinstance(lesion, Lesion):
        raise InputError(f"a condition must be an rt.Lesion, not a {type(lesion).__name__}")
    metric = getattr(lesion.metric, "__name__", "metric").replace("<lambda>", "metric")
    measure = partial(bench.measure, lesion)
    return Condition(lesion.name, metric, measure, lesion.task_success, lesion.wired)


def _row(condition: Condition) -> Measured:
    name, metric = condition.name, condition.metric
    if condition.measure is None:
        return Measured(name, metric, "deferred", notes=f"needs a model: {condition.command}")
    try:
        intact, lesioned, notes, budgets, _ = scores = condition.measure()
        if budgets and budgets[0] != budgets[1]:
            unequal = f"unequal budgets: {budgets[0]:g} intact, {budgets[1]:g} lesioned"
            return Measured(name, metric, "void", notes=unequal)
        found = compare(intact, lesioned, ("intact", "lesioned"), scale=None)
    except (Exception, SystemExit) as error:
        return Measured(name, metric, "failed", notes=f"{type(error).__name__}: {error}")
    if condition.built_in:
        inference, notes = TAUTOLOGICAL, f"the gain was built in: {condition.built_in}; {notes}"
    elif condition.wired:
        inference = TAUTOLOGICAL
    elif condition.task_success and any(lesioned.values()):
        inference = CAPABILITY
    else:
        inference = MECHANISTIC
        if condition.task_success:
            notes = f"lowered from capability, since nothing is solved without the part. {notes}"
    return Measured(
        name, metric, None, found, inference, notes.strip(), scores, bool(condition.built_in)
    )
