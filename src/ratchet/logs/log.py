"""Samples that already exist, keyed and graded."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ratchet import answers
from ratchet.answers.key import Key, read
from ratchet.errors import InputError
from ratchet.logs.formats import Sample, read_samples
from ratchet.tasks.files import final_answer, key_for
from ratchet.tasks.task import Task

if TYPE_CHECKING:
    import pandas as pd

CODE_FORMATS = ("human-eval", "evalplus")


class Logged(NamedTuple):
    text: str
    answer: str | None
    finish: str
    verdict: bool | None
    correct: bool | None


@dataclass(frozen=True, repr=False)
class Log:
    path: str
    format: str
    key: str
    verifier: str | None
    """Where the verdicts came from, or None if there are none."""
    tasks: dict[str, list[Logged]]

    @property
    def samples(self) -> int:
        return sum(map(len, self.tasks.values()))

    @property
    def conflicts(self) -> list[tuple[str, str]]:
        """(task, answer) where one answer was both accepted and refuted."""
        found = []
        for task, samples in self.tasks.items():
            if accepted := {s.answer for s in samples if s.verdict}:
                both = {s.answer for s in samples if s.verdict is False and s.answer in accepted}
                found += [(task, answer) for answer in sorted(filter(None, both))]
        return found

    @property
    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        rows = [(task, *sample) for task, samples in self.tasks.items() for sample in samples]
        return pd.DataFrame(rows, columns=["task", *Logged._fields])

    def __repr__(self) -> str:
        return f"<Log {self.path}: {self.samples} {self.format} samples of {len(self.tasks)} tasks>"


def read_log(
    path: str | os.PathLike[str],
    *,
    key: Key | str | None = None,
    tasks: Iterable[Task] = (),
    group: str | None = None,
) -> Log:
    """Read a log. A sample with no verdict is graded by its task in `tasks`, or by the log's gold.

    `group` is a regular expression that finds the task in a logged id, for logs that give every
    request an id of its own.
    """
    name, samples = read_samples(Path(path).expanduser())
    by_task: dict[str, list[Sample]] = defaultdict(list)
    shared: dict[Sample, Sample] = {}
    task_of = answers.pattern(group) if group else str
    for sample in samples:
        by_task[task_of(sample.task) or sample.task].append(shared.setdefault(sample, sample))
    del shared
    if not by_task:
        raise InputError(f"{path}: the log has no samples")
    listed = list(tasks)
    known = {task.prompt: task for task in listed} | {task.id: task for task in listed}
    if missing := [task for task in by_task if known and task not in known]:
        hint = "; if ids carry a sample number, strip it with --group" * bool(
            re.search(r"\d$", missing[0])
        )
        raise InputError(f"{path}: logged task {missing[0]!r} is not among the tasks given{hint}")

    golds = {task: _golds(path, task, rows) for task, rows in by_task.items()}
    if key is not None or listed:
        reader = answers.resolve(listed[0].key if key is None else key)
    else:
        reader = (
            answers.code
            if name in CODE_FORMATS
            else key_for(g for each in golds.values() for g in each)
        )
        boxed = name == "search-and-learn" and reader is answers.number
        reader = answers.math if boxed else reader
    sources: Counter[str] = Counter()
    graded = {
        known[task].id if known else task: _grade(
            rows, reader, golds[task], known.get(task), sources
        )
        for task, rows in by_task.items()
    }
    return Log(
        str(path), name, getattr(reader, "__name__", "given"), "; ".join(sources) or None, graded
    )


def _golds(path: object, task: str, samples: Sequence[Sample]) -> list[str]:
    given = {sample.golds for sample in samples} - {()}
    if len(given) > 1 and any(sample.verdict is None for sample in samples):
        raise InputError(f"{path}: task {task!r} has different gold answers: {sorted(given)[:2]}")
    return [final_answer(gold) or gold for gold in min(given, default=())]


def _grade(
    samples: Sequence[Sample], key: Key, golds: list[str], task: Task | None, sources: Counter[str]
) -> list[Logged]:
    key = key.for_task(task.prompt if task else "") if hasattr(key, "for_task") else key
    right = {key(gold) or gold for gold in golds}
    graded = {}
    for sample in dict.fromkeys(samples):
        answer, verdict, truth = read(key, sample.text, sample.finish), sample.verdict, sample.truth
        if verdict is not None:
            sources["as logged"] += 1
        elif task and task.checkable:
            sources[task.verifier_kind] += 1
            said = task.verdict(sample.text).outcome if answer is not None else "refuted"
            verdict = None if said == "undecided" else said == "accepted"
            truth = answer is not None and bool(task.truth(sample.text)) if task.gradable else None
        elif right:
            sources["oracle: compares with the log's gold answer"] += 1
            verdict = answer in right
        graded[sample] = Logged(
            sample.text, answer, sample.finish, verdict, verdict if truth is None else truth
        )
    return [graded[sample] for sample in samples]
