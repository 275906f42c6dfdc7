"""Runs the sampling policies on a log, with no model."""

import os
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from ratchet.errors import InputError, require_positive
from ratchet.jobs import run
from ratchet.models.draws import Draw
from ratchet.models.log import Log, Logged, LogModel, read_log
from ratchet.models.store import stored_models
from ratchet.search.loop import search
from ratchet.search.policy import Policy
from ratchet.stats.comparison import INCONCLUSIVE, REFUTED, SMALLEST_EFFECT
from ratchet.studies.arms import arm_names
from ratchet.studies.contest import Contest
from ratchet.studies.outcomes import Outcome, Outcomes, outcome
from ratchet.studies.peakedness import Peakedness, Tally
from ratchet.studies.result import records
from ratchet.tasks.task import Task

ARMS = ("iid", "iid-cached", "rejection", "vote")
SEARCHES, MAX_ORDERS = 5000, 200
"""Shuffled orders are shared out among the tasks: at least one each, and about this many in all."""

Mark = tuple[int, str, int, bool]
"""A sample stripped of its words: answer number (0 for none), finish, verdict (−1 for
none), truth."""


@dataclass(frozen=True, repr=False)
class Replay(Contest):
    log: Log
    peakedness: Peakedness

    @cached_property
    def arms(self) -> dict[str, dict[str, Any]]:
        """A search that outlasts its log counts as unsolved, so `rate` is a lower bound."""
        found = {}
        for arm in records(self.frame):
            name = arm.pop("arm")
            tasks = self.outcomes.by_task(name)
            ran_out = {"ran_out": float(tasks["exhausted"].sum()), "model_tokens": None}
            found[name] = arm | ran_out | {"rate_at_most": arm["rate"] + tasks["exhausted"].mean()}
        return found

    @property
    def warning(self) -> str | None:
        return self.peakedness.warning

    @property
    def _censored(self) -> bool:
        """Whether the logs that ran out could be hiding a useful gain."""
        first = self.primary
        return bool(
            first and first.high + self.arms[first.a]["ran_out"] / first.tasks >= self.smallest
        )

    @property
    def verdict(self) -> str:
        verdict = super().verdict
        return INCONCLUSIVE if verdict == REFUTED and self._censored else verdict

    @property
    def reason(self) -> str:
        if self.log.verifier is None:
            return (
                "the log has no verdicts or gold answers, so only peakedness is measured; give "
                "--tasks"
            )
        ran_out = self.arms[self.primary.a]["ran_out"] if self.primary else 0
        if not ran_out or not self.primary:
            return super().reason
        note = (
            f"{ran_out:.3g} of {len(self.log.tasks)} logs run out first, so the gain is a lower "
            "bound"
        )
        censored = self.verdict != self.primary.verdict
        return (
            f"censored: the gain is {self.primary.effect}, but {note}"
            if censored
            else f"{super().reason}; {note}"
        )

    @property
    def pass_at(self) -> dict[str, float]:
        most = self.peakedness.draws
        ks = {*range(1, 11), 16, 20, 32, 50, 64, 100, 128, 256, 1000, self.setup["calls"], most}
        return {
            str(k): value for k in sorted(ks) if (value := self.peakedness.pass_at(k)) is not None
        }

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        index = self.peakedness.herfindahl
        log = {
            "samples": self.log.samples,
            "tasks": len(self.log.tasks),
            "key": self.log.key,
            "herfindahl": index and index.value,
        }
        return super().tables | {
            "The log": pd.DataFrame([log]),
            "pass@k": pd.DataFrame([self.pass_at] if self.pass_at else []),
            "Answers both accepted and refuted": pd.DataFrame(
                self.log.conflicts, columns=["task", "answer"]
            ),
        }

    def to_dict(self) -> dict[str, Any]:
        index = self.peakedness.herfindahl
        return super().to_dict() | {
            "samples": self.log.samples,
            "herfindahl": index and index.value,
            "pass_at": self.pass_at,
            "conflicts": [{"task": task, "answer": answer} for task, answer in self.log.conflicts],
            "errors": sum(t.errors for t in self.peakedness.tasks),
            "warning": self.warning,
        }


def replay(
    log: Log | str | os.PathLike[str],
    *,
    calls: int = 6,
    order: str = "shuffled",
    arms: str | Sequence[str] = ARMS,
    seed: int = 0,
    smallest: float = SMALLEST_EFFECT,
) -> Replay:
    """What exclusion would have given, had these samples been drawn one at a time."""
    require_positive(calls=calls)
    if order not in ("shuffled", "logged"):
        raise InputError(f"order must be shuffled or logged, not {order!r}")
    names = [Policy(name).name for name in arm_names(arms)]
    if others := [name for name in names if name not in ARMS]:
        raise InputError(
            f"{others[0]} needs a live model; on a log, rejection gives the result of exclusion"
        )
    log = log if isinstance(log, Log) else read_log(log)

    # Tasks whose samples have the same pattern fare the same, so each pattern is searched once.
    patterns: dict[tuple[Mark, ...], list[str]] = defaultdict(list)
    for task, samples in sorted(log.tasks.items()):
        patterns[_pattern(samples, order)].append(task)
    model = LogModel()
    rows: list[Outcome] = []
    for pattern, tasks in patterns.items() if log.verifier else ():
        draws = [_draw(mark) for mark in pattern]
        stream = random.Random(f"{seed}/{tasks[0]}")
        orders = min(MAX_ORDERS * len(tasks), max(1, SEARCHES * len(tasks) // len(log.tasks)))
        model.orders = (
            [stream.sample(draws, len(draws)) for _ in range(orders)]
            if order == "shuffled"
            else [draws]
        )
        stand_in = Task("logged", id=tasks[0], key=_answer, verify=lambda reply: None)
        for name in names:
            policy = Policy(name, calls, len(draws) + 1)
            for number in range(len(model.orders)):
                rows.append(outcome(name, run(search(model, stand_in, policy, number)), _is_right))

    setup = {
        "log": log.path,
        "format": log.format,
        "models": stored_models(Path(log.path)) if Path(log.path).is_dir() else None,
        "samples": log.samples,
        "tasks": len(log.tasks),
        "key": log.key,
        "verifier": log.verifier,
        "calls": calls,
        "order": order,
        "seed": seed,
    }
    tallies = [
        _tally(task, samples, log.verifier is not None)
        for task, samples in sorted(log.tasks.items())
    ]
    alike = {tasks[0]: tasks for tasks in patterns.values()} if rows else {}
    return Replay(Outcomes(rows, alike), setup, smallest, log, Peakedness(tallies, setup))


def _pattern(samples: Sequence[Logged], order: str) -> tuple[Mark, ...]:
    """Answers are numbered as they come, in the log's order or in a standard one."""
    numbers: dict[str | None, int] = {None: 0}
    return tuple(
        (numbers.setdefault(s.answer, len(numbers)), *_fate(s))
        for s in (samples if order == "logged" else _standard_order(samples))
    )


def _fate(sample: Logged) -> tuple[str, int, bool]:
    return sample.finish, -1 if sample.verdict is None else sample.verdict, bool(sample.correct)


def _standard_order(samples: Sequence[Logged]) -> list[Logged]:
    """An order that the log's own has no part in: by answer, the rarest first."""
    counts = Counter(samples)
    groups: dict[str | None, list[Logged]] = defaultdict(list)
    for sample in sorted(counts, key=lambda s: (_fate(s), s.text)):
        groups[sample.answer] += [sample] * counts[sample]
    unanswered = groups.pop(None, [])
    ranked = sorted(groups.values(), key=lambda group: (len(group), [*map(_fate, group)]))
    return [sample for group in (unanswered, *ranked) for sample in group]


def _draw(mark: Mark) -> Draw:
    number, finish, verdict, truth = mark
    if not number:
        return Draw("", "length" if finish == "length" else "stop")
    return Draw(f"{number}{'+' if truth else '-'}", correct=None if verdict < 0 else bool(verdict))


def _answer(text: str) -> str | None:
    return text[:-1] or None


def _is_right(text: str) -> bool:
    return text[-1] == "+"


def _tally(task: str, samples: Sequence[Logged], graded: bool) -> Tally:
    counts: dict[str, int] = {}
    right, solved, faults, distinct = (
        set(),
        0,
        {"stop": 0, "length": 0, "error": 0},
        Counter(samples),
    )
    for sample, times in distinct.items():
        solved += times * bool(sample.correct)
        if sample.answer is None:
            faults[sample.finish] += times
            continue
        counts[sample.answer] = counts.get(sample.answer, 0) + times
        if sample.correct:
            right.add(sample.answer)
    known = frozenset(right) if graded else None
    return Tally(
        task,
        dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))),
        len(samples),
        known,
        solved,
        faults["length"],
        faults["error"],
        len(distinct) == 1,
    )
