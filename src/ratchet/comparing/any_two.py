"""The paired verdict on any two runs, whether ratchet made them or not."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from ratchet.errors import InputError, encodable
from ratchet.experiment.compared import NO_WORSE, compare_sides
from ratchet.experiment.gate import new_and_old
from ratchet.experiment.runs import Runs, read_runs
from ratchet.experiment.saved import is_saved
from ratchet.logs.general import ROLES, agreed
from ratchet.logs.reading import read_log
from ratchet.records import read_rows
from ratchet.records.row import Row
from ratchet.stats.comparison import Comparison
from ratchet.stats.sides import RATES, Side

TASK, VERDICT, ASKED = ROLES["task"], ROLES["correct"], ("question", "problem", "prompt")

Run = str | os.PathLike[str] | Mapping[str, float] | Runs


def compare(
    a: Run,
    b: Run | None = None,
    *,
    smallest: float | None = None,
    arms: str | Sequence[str] | None = None,
    no_worse: float | None = None,
) -> Comparison:
    """A − B. Each is runs or their file, a file with `task` and `correct`, a log, or a mapping.

    A task's rows are averaged, and a row with no verdict is left out. `arms` names A's and
    B's arm, where runs have several. With no `b`, both are arms of `a`: by default an A/B's
    treatment against its baseline, or else the second against the first, unless they are named A
    and B, or new and old.

    A mapping's scores may be in any units. `smallest`, the smallest useful effect, is in the same:
    by default 2 points of a solve rate, or 2% of the range of a mapping's scores. So is
    `no_worse`, which makes it a gate on A, as in `Runs.compare`.
    """
    first, second = _sides(a, b, arms.split(",") if isinstance(arms, str) else arms)
    for one, other in ((first, second), (second, first)):
        if lacks := other.tasks - one.tasks:
            raise InputError(
                f"{one.side.source}: lacks {len(lacks)} of the other run's tasks, such as "
                f"{min(lacks)!r}; add them as unsolved, or remove them from both"
            )
    names = ("A", "B") if b is not None else (first.arm, second.arm)
    if smallest is None and b is None:
        smallest = first.smallest
    if no_worse is None and b is None:
        no_worse = first.no_worse
    scale = None if isinstance(a, Mapping) or isinstance(b, Mapping) else RATES
    return compare_sides(first.side, second.side, names, smallest, scale=scale, no_worse=no_worse)


class _Read(NamedTuple):
    side: Side
    tasks: frozenset[str]
    """All of them, with those that have no score since they are ungraded."""
    arm: str = ""
    smallest: float | None = None
    no_worse: float | None = None


def _sides(a: Run, b: Run | None, arms: Sequence[str] | None) -> tuple[_Read, _Read]:
    if arms is not None and len(arms) not in (1, 2):
        raise InputError(f"name A's arm and B's arm, not {len(arms)} arms")
    of_a, of_b = (arms[0].strip(), arms[-1].strip()) if arms else (None, None)
    runs = _runs(a)
    if b is not None:
        others = _runs(b)
        if arms and not (runs or others):
            raise InputError("arms can be named only in runs that ratchet saved")
        return _side(a, runs, of_a), _side(b, others, of_b)
    if runs is None:
        raise InputError(f"{_name(a)}: not runs that ratchet saved, so give a second run too")
    if not arms and runs.treatment and runs.baseline:
        of_a, of_b = runs.treatment, runs.baseline
    elif not arms and len(runs.arms) == 2:
        of_a, of_b = new_and_old(runs.arms)
    if len(runs.arms) < 2 or (of_a and of_a == of_b):
        raise InputError(f"{_name(a)}: give a second run, or saved runs with two arms")
    return _side(a, runs, of_a), _side(a, runs, of_b)


def _runs(run: Run) -> Runs | None:
    if isinstance(run, Runs):
        return run
    return read_runs(run) if not isinstance(run, Mapping) and is_saved(run) else None


def _side(run: Run, runs: Runs | None, arm: str | None) -> _Read:
    if isinstance(run, Mapping):
        scores = {encodable(str(task)): float(score) for task, score in run.items()}
        return _Read(Side(scores, _name(run)), frozenset(scores))
    if runs is None:
        assert not isinstance(run, Runs)
        return _read_verdicts(run)
    arm = arm or (runs.arms[0] if len(runs.arms) == 1 else None)
    if arm not in runs.arms:
        raise InputError(
            f"{_name(run)}: has the arms {', '.join(runs.arms)}; choose with --arms A,B"
        )
    side = replace(runs.side(arm), source=_name(run))
    margins = runs.setup.get("smallest effect"), runs.setup.get(NO_WORSE)
    return _Read(side, frozenset(runs.frame["task"]), arm, *margins)


def _name(run: Run) -> str:
    if isinstance(run, Runs):
        return "runs"
    return "scores" if isinstance(run, Mapping) else str(run)


def _has_one_verdict(row: Row) -> bool:
    verdicts = [row.nested(name) for name in VERDICT if name in row.fields]
    is_named = any(name in row.fields for name in (*TASK, "id"))
    return is_named and bool(verdicts) and not isinstance(verdicts[0], list | dict)


def _read_verdicts(run: str | os.PathLike[str]) -> _Read:
    """Read a file with a verdict in each row, or else a log."""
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
    scores = {task: fmean(each) for task, each in graded.items() if each}
    return _Read(Side(scores, _name(run), blank), frozenset(graded))
