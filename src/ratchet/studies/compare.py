"""The paired verdict on any two runs."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from ratchet.errors import InputError
from ratchet.experiment.result import Result
from ratchet.logs.general import ROLES
from ratchet.logs.log import read_log
from ratchet.records import read_rows
from ratchet.records.row import Row
from ratchet.stats import comparison
from ratchet.stats.comparison import SMALLEST_EFFECT, Comparison

TASK, VERDICT = ROLES["task"], ROLES["correct"]

Run = str | os.PathLike[str] | Mapping[str, float]


@dataclass(frozen=True, repr=False)
class Paired(Result):
    comparison: Comparison
    a: Mapping[str, float]
    b: Mapping[str, float]
    setup: dict[str, Any]

    @property
    def verdict(self) -> str:
        return self.comparison.verdict

    @property
    def null(self) -> str:
        return f"{self.comparison.null}."

    @property
    def headline(self) -> str:
        return f"{self.verdict}: {self.comparison.reason}."

    @property
    def frame(self) -> pd.DataFrame:
        """The flipped tasks."""
        rows = [(t, self.a[t], self.b[t]) for t in (*self.comparison.gained, *self.comparison.lost)]
        return pd.DataFrame(rows, columns=["task", "A", "B"])

    def to_dict(self) -> dict[str, Any]:
        return self.comparison.to_dict() | {"setup": self.setup}


def compare(a: Run, b: Run, *, smallest: float = SMALLEST_EFFECT) -> Paired:
    """A − B. Each is a file with `task` and `correct`, a log, or a mapping from task to score.

    A task's rows are averaged, and a row with no verdict counts as unsolved.
    """
    (first, blank_a), (second, blank_b) = _scores(a), _scores(b)
    names = {"A": _name(a), "B": _name(b)}
    for name, lacks in (("A", second.keys() - first.keys()), ("B", first.keys() - second.keys())):
        if lacks:
            raise InputError(
                f"{names[name]}: lacks {len(lacks)} of the other run's tasks, such as "
                f"{min(lacks)!r}; add them as unsolved, or remove them from both"
            )
    setup = names | {"rows with no verdict": {"A": blank_a, "B": blank_b}}
    return Paired(comparison.compare(first, second, smallest=smallest), first, second, setup)


def _name(run: Run) -> str:
    return "scores" if isinstance(run, Mapping) else str(run)


def _has_one_verdict(row: Row) -> bool:
    verdicts = [row.nested(name) for name in VERDICT if name in row.fields]
    is_named = any(name in row.fields for name in (*TASK, "id"))
    return is_named and bool(verdicts) and not isinstance(verdicts[0], list | dict)


def _scores(run: Run) -> tuple[dict[str, float], int]:
    if isinstance(run, Mapping):
        return {str(task): float(score) for task, score in run.items()}, 0
    verdicts: dict[str, list[bool | None]] = defaultdict(list)
    for row in (
        read_rows(run, (*TASK, "id", *ROLES["text"])) if ".eval" not in Path(run).suffixes else ()
    ):
        if not verdicts and not _has_one_verdict(row):
            break
        if (task := row.text(*TASK, "id")) is None:
            raise row.error(f"no task; fill in {TASK[0]}")
        verdicts[task.strip()].append(row.truth(*VERDICT))
    if not verdicts:
        verdicts = {
            task: [s.correct for s in samples] for task, samples in read_log(run).tasks.items()
        }
    blank = sum(each.count(None) for each in verdicts.values())
    if blank == sum(map(len, verdicts.values())):
        raise InputError(f"{run}: no row has a verdict; add a {VERDICT[0]} column")
    return {task: fmean(map(bool, each)) for task, each in verdicts.items()}, blank
