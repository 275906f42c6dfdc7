"""For each part of a system: its metric, intact and lesioned, and what the delta shows."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple

import pandas as pd

from ratchet.errors import InputError
from ratchet.experiment.result import Result, records
from ratchet.stats.comparison import Comparison, adjusted, compare
from ratchet.verifiers.verdict import takes_task

TAUTOLOGICAL, MECHANISTIC, CAPABILITY = "tautological", "mechanistic", "capability"


class Scores(NamedTuple):
    """What a condition measured: each task's score with the part and without it."""

    intact: Mapping[str, float]
    lesioned: Mapping[str, float]
    notes: str = ""
    budgets: tuple[float, float] | None = None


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


@dataclass(frozen=True)
class Lesion:
    """One part of any system. `intact` and `lesioned` each map a task to an output.

    `metric(output, task)`, or `metric(output)`, scores it, and higher is better. Declare
    `task_success` if the metric is success at the task itself, and `wired` if the part produces the
    very thing that is scored. `budgets` is what each arm may spend: unequal ones void the result.
    """

    name: str
    intact: Callable[[Any], Any]
    lesioned: Callable[[Any], Any]
    tasks: Iterable[Any] = field(repr=False)
    metric: Callable[..., float]
    _: KW_ONLY
    task_success: bool = False
    wired: bool = False
    budgets: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "tasks", list(self.tasks))

    def _measure(self) -> Scores:
        wants_task = takes_task(self.metric)

        def scores(arm: Callable[[Any], Any]) -> dict[str, float]:
            found = {}
            for place, task in enumerate(self.tasks):
                output = arm(task)
                score = self.metric(output, task) if wants_task else self.metric(output)
                found[f"{place}: {getattr(task, 'id', task)}"[:80]] = float(score)
            return found

        return Scores(scores(self.intact), scores(self.lesioned), budgets=self.budgets)


@dataclass(frozen=True)
class Row:
    name: str
    metric: str
    unmeasured: str | None = None
    """Why there is no number: deferred, failed or void."""
    comparison: Comparison | None = None
    inference: str | None = None
    notes: str = ""

    @property
    def status(self) -> str:
        if self.comparison is None:
            return str(self.unmeasured)
        if self.comparison.above:
            return "load-bearing"
        return "harmful" if self.comparison.below else "not load-bearing"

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
            "inference": self.inference,
            **{key: getattr(self.comparison, name, None) for key, name in numbers.items()},
            "load_bearing": self.comparison and self.comparison.above,
            "metric": self.metric,
            "notes": self.notes,
        }


@dataclass(frozen=True, repr=False)
class Scorecard(Result):
    rows: list[Row]
    setup: dict[str, Any]

    @property
    def ran(self) -> list[Row]:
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
        statuses = Counter(row.status for row in self.rows)
        counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
        helpful = sum(r.inference == CAPABILITY and r.status == "load-bearing" for r in self.rows)
        of_them = f", and {helpful} of those show a gain" if self.capability_count else ""
        return (
            f"{self.capability_count} of {len(self.ran)} conditions measure task success on tasks "
            f"solvable without the part{of_them}. In all: {counts}."
        )

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {"": self.frame.drop(columns=["load_bearing", "tasks"])}

    def to_dict(self) -> dict[str, Any]:
        found = {"conditions": records(self.frame), "capability_count": self.capability_count}
        return found | {"headline": self.headline, "setup": self.setup}


def scorecard(lesions: Iterable[Lesion | Condition]) -> Scorecard:
    """A part is load-bearing if its interval lies above zero, after Holm's adjustment."""
    conditions = [_condition(lesion) for lesion in lesions]
    names = [condition.name for condition in conditions]
    if not names or len(set(names)) < len(names):
        raise InputError(f"a scorecard needs conditions with distinct names, not {names}")
    rows = [_row(condition) for condition in conditions]
    family = iter(adjusted([row.comparison for row in rows if row.comparison]))
    rows = [replace(row, comparison=next(family)) if row.comparison else row for row in rows]
    return Scorecard(rows, {})


def _condition(lesion: Lesion | Condition) -> Condition:
    if isinstance(lesion, Condition):
        return lesion
    if not isinstance(lesion, Lesion):
        raise InputError(f"a condition must be an rt.Lesion, not a {type(lesion).__name__}")
    metric = getattr(lesion.metric, "__name__", "metric").replace("<lambda>", "metric")
    return Condition(lesion.name, metric, lesion._measure, lesion.task_success, lesion.wired)


def _row(condition: Condition) -> Row:
    name, metric = condition.name, condition.metric
    if condition.measure is None:
        return Row(name, metric, "deferred", notes=f"needs a model: {condition.command}")
    try:
        intact, lesioned, notes, budgets = condition.measure()
        if budgets and budgets[0] != budgets[1]:
            unequal = f"unequal budgets: {budgets[0]:g} intact, {budgets[1]:g} lesioned"
            return Row(name, metric, "void", notes=unequal)
        found = compare(intact, lesioned, ("intact", "lesioned"))
    except (Exception, SystemExit) as error:
        return Row(name, metric, "failed", notes=f"{type(error).__name__}: {error}")
    if condition.wired:
        inference = TAUTOLOGICAL
    elif condition.task_success and any(lesioned.values()):
        inference = CAPABILITY
    else:
        inference = MECHANISTIC
        if condition.task_success:
            notes = f"lowered from capability, since nothing is solved without the part. {notes}"
    return Row(name, metric, None, found, inference, notes.strip())
