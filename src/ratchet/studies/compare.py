"""The paired verdict on any two runs."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd

from ratchet.errors import InputError, encodable
from ratchet.experiment.fairness import unless_guessable
from ratchet.experiment.outcomes import MONEY
from ratchet.experiment.result import Result, records
from ratchet.experiment.runs import Runs, read_runs
from ratchet.experiment.saved import is_saved
from ratchet.logs.layouts import ROLES, agreed
from ratchet.logs.log import read_log
from ratchet.records import read_rows
from ratchet.records.row import Row
from ratchet.stats import comparison
from ratchet.stats.comparison import Comparison
from ratchet.stats.scale import RATES
from ratchet.tasks.misreading import MISREAD

TASK, VERDICT, ASKED = ROLES["task"], ROLES["correct"], ("question", "problem", "prompt")

Run = str | os.PathLike[str] | Mapping[str, float] | Runs
SPENT = ["verifier_calls", "generations", "prompt_tokens", "reply_tokens", "reasoning_tokens"]


class _Side(NamedTuple):
    name: str
    scores: dict[str, float]
    blank: int = 0
    """Rows with no verdict."""
    tasks: frozenset[str] = frozenset()
    """All of them, with those that have no score since they are ungraded."""
    runs: Runs | None = None
    arm: str = ""

    def settings(self) -> dict[str, Any]:
        """The arm's own settings stand over its model's."""
        if self.runs is None:
            return {}
        own = dict(self.runs.setup["arms"][self.arm])
        model = dict(own.pop("model", self.runs.setup["model"]))
        return {"model": model.pop("name", None), **model, **own}

    def costs(self) -> dict[str, Any]:
        """Means for a task, where the side is an arm of ratchet's own runs."""
        if self.runs is None:
            return {}
        summary = self.runs.summary().set_index("arm").loc[self.arm]
        searches = self.runs.frame[self.runs.frame["arm"] == self.arm]
        spent = {name: searches[name].mean(skipna=False) for name in SPENT}
        paid = {name: summary[name] for name in MONEY if name in summary}
        return {"rate": summary["rate"], **spent, **paid}


@dataclass(frozen=True, repr=False)
class Paired(Result):
    comparison: Comparison
    a: Mapping[str, float]
    b: Mapping[str, float]
    setup: dict[str, Any]
    costs: pd.DataFrame = field(default_factory=pd.DataFrame)
    """What A and B solved and spent for a task, where they are ratchet's own runs."""
    runs: Runs | None = None
    """The runs that A and B are both arms of, if they are."""
    _arms: tuple[str, str] = ("", "")

    @property
    def verdict(self) -> str:
        return self.comparison.verdict

    @property
    def null(self) -> str:
        return f"{self.comparison.null}."

    @property
    def headline(self) -> str:
        said = f"{self.verdict}: {self.comparison.reason}."
        return f"{said} {self.runs._bill}".rstrip() if self.runs else said

    @property
    def frame(self) -> pd.DataFrame:
        """The flipped tasks."""
        rows = [(t, self.a[t], self.b[t]) for t in (*self.comparison.gained, *self.comparison.lost)]
        return pd.DataFrame(rows, columns=["task", "A", "B"])

    @property
    def differences(self) -> pd.DataFrame:
        """The settings in which A and B differ, where both are ratchet's own runs."""
        a, b = (self.setup.get(f"{label} settings", {}) for label in "AB")
        names = [name for name in a | b if a and b and a.get(name) != b.get(name)]
        rows = [(name, str(a.get(name, "-")), str(b.get(name, "-"))) for name in names]
        return pd.DataFrame(rows, columns=["setting", "A", "B"])

    @property
    def warning(self) -> str | None:
        if self.runs:
            return self.runs.warning
        blank = sum(self.setup["rows with no verdict"].values())
        ungraded = f"{blank} rows have no verdict, and are left out" if blank else None
        return "; ".join(filter(None, [super().warning, ungraded])) or None

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            "Settings that differ": self.differences,
            "Means for a task": self.costs,
            "Flipped tasks": self.frame,
        }

    def to_dict(self) -> dict[str, Any]:
        return self.comparison.to_dict() | {"costs": records(self.costs), "setup": self.setup}


def compare(
    a: Run,
    b: Run | None = None,
    *,
    smallest: float | None = None,
    arms: str | Sequence[str] | None = None,
) -> Paired:
    """A − B. Each is runs or their file, a file with `task` and `correct`, a log, or a mapping.

    A task's rows are averaged, and a row with no verdict is left out. `arms` names A's and
    B's arm, where runs have several. With no `b`, both are arms of `a`: by default the second
    against the first, unless they are named A and B.

    A mapping's scores may be in any units. `smallest`, the smallest useful effect, is in the same:
    by default 2 points of a solve rate, or 2% of the range of a mapping's scores.
    """
    first, second = _sides(a, b, arms.split(",") if isinstance(arms, str) else arms)
    for side, other in ((first, second), (second, first)):
        if lacks := other.tasks - side.tasks:
            raise InputError(
                f"{side.name}: lacks {len(lacks)} of the other run's tasks, such as "
                f"{min(lacks)!r}; add them as unsolved, or remove them from both"
            )
    sides = {"A": first, "B": second}
    setup: dict[str, Any] = {label: side.name for label, side in sides.items()}
    setup["rows with no verdict"] = {label: side.blank for label, side in sides.items()}
    for label, side in sides.items():
        if side.runs:
            setup[f"{label} settings"] = side.settings()
        if side.runs and MISREAD in side.runs.setup:
            setup[MISREAD] = side.runs.setup[MISREAD]
    scale = None if isinstance(a, Mapping) or isinstance(b, Mapping) else RATES
    scores = comparison.graded_in_both(first.scores, second.scores)
    found = comparison.compare(*scores, smallest=smallest, scale=scale)
    found = _if_fair(found, sides)
    costs = pd.DataFrame(
        {"run": label, **side.costs()} for label, side in sides.items() if side.runs
    )
    shared = first.runs if first.runs is second.runs else None
    return Paired(found, first.scores, second.scores, setup, costs, shared, (first.arm, second.arm))


def _if_fair(found: Comparison, sides: dict[str, _Side]) -> Comparison:
    """Unfinished searches, unequal calls, or calls enough to guess, allow no verdict."""
    calls, arms = [], []
    for label, side in sides.items():
        if side.runs:
            if side.runs._unfinished(side.arm):
                return replace(found, void=f"{label} has unfinished searches")
            calls.append(side.runs.setup["arms"][side.arm]["calls"])
            arms.append((side.runs.setup, side.arm))
    if len(arms) < len(sides):
        return found
    return comparison.at_equal_calls(unless_guessable(found, *arms), *calls)


def _sides(a: Run, b: Run | None, arms: Sequence[str] | None) -> tuple[_Side, _Side]:
    if arms is not None and len(arms) not in (1, 2):
        raise InputError(f"name A's arm and B's arm, not {len(arms)} arms")
    of_a, of_b = (arms[0].strip(), arms[-1].strip()) if arms else (None, None)
    runs = _runs(a)
    if b is not None:
        others = _runs(b)
        if arms and not (runs or others):
            raise InputError("arms can be named only in runs that ratchet saved")
        return _side(a, runs, of_a), _side(b, others, of_b)
    if runs and not arms and len(runs.arms) == 2:
        of_a, of_b = ("A", "B") if set(runs.arms) == {"A", "B"} else reversed(runs.arms)
    if runs is None or len(runs.arms) < 2 or (of_a and of_a == of_b):
        raise InputError(f"{_name(a)}: give a second run, or saved runs with two arms")
    return _side(a, runs, of_a), _side(a, runs, of_b)


def _runs(run: Run) -> Runs | None:
    if isinstance(run, Runs):
        return run
    return read_runs(run) if not isinstance(run, Mapping) and is_saved(run) else None


def _side(run: Run, runs: Runs | None, arm: str | None) -> _Side:
    if runs is None:
        assert not isinstance(run, Runs)
        return _Side(_name(run), *_scores(run))
    arm = arm or (runs.arms[0] if len(runs.arms) == 1 else None)
    if arm not in runs.arms:
        raise InputError(
            f"{_name(run)}: has the arms {', '.join(runs.arms)}; choose with --arms A,B"
        )
    blank, tasks = int(runs._of(arm)["ungraded"].sum()), frozenset(runs.frame["task"])
    return _Side(f"{_name(run)}, arm {arm}", runs.scores(arm), blank, tasks, runs, arm)


def _name(run: Run) -> str:
    if isinstance(run, Runs):
        return "runs"
    return "scores" if isinstance(run, Mapping) else str(run)


def _has_one_verdict(row: Row) -> bool:
    verdicts = [row.nested(name) for name in VERDICT if name in row.fields]
    is_named = any(name in row.fields for name in (*TASK, "id"))
    return is_named and bool(verdicts) and not isinstance(verdicts[0], list | dict)


def _scores(
    run: str | os.PathLike[str] | Mapping[str, float],
) -> tuple[dict[str, float], int, frozenset[str]]:
    if isinstance(run, Mapping):
        scores = {encodable(str(task)): float(score) for task, score in run.items()}
        return scores, 0, frozenset(scores)
    verdicts: dict[str, list[bool | None]] = defaultdict(list)
    models: set[str | None] = set()
    questions: dict[str, str] = {}
    for row in (
        read_rows(run, (*TASK, "id", *ROLES["text"])) if ".eval" not in Path(run).suffixes else ()
    ):
        if not verdicts and not _has_one_verdict(row):
            break
        if (task := row.text(*TASK, "id")) is None:
            raise row.error(f"no task; fill in {TASK[0]}")
        given = [name for name in VERDICT if name in row.fields]
        models |= {row.text(*ROLES["model"])} - {None}
        if len(models) > 1:
            raise row.error("it has rows of two models; give each model a file of its own")
        asked = next((row.fields[name] for name in ASKED if row.fields.get(name)), "")
        question = " ".join(str(asked).split())
        if question and questions.setdefault(task.strip(), question) != question:
            raise row.error(f"task {task!r:.60} has two questions; give each a task of its own")
        verdicts[task.strip()].append(row.truth(agreed(row, "correct", given)) if given else None)
    if not verdicts:
        verdicts = {
            task: [s.correct for s in samples] for task, samples in read_log(run).tasks.items()
        }
    blank = sum(each.count(None) for each in verdicts.values())
    if blank == sum(map(len, verdicts.values())):
        raise InputError(f"{run}: no row has a verdict; add a {VERDICT[0]} column")
    graded = {task: [v for v in each if v is not None] for task, each in verdicts.items()}
    return {task: fmean(each) for task, each in graded.items() if each}, blank, frozenset(graded)
