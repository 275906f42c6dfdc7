"""What a check finds, and its trials of a verifier."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd

from ratchet.answers import name_of, read
from ratchet.answers.numbers import spell, value_of
from ratchet.display.result import Result, Tables
from ratchet.display.tables import counted, fill, table
from ratchet.draws.draw import Draw
from ratchet.experiment.grading import truths_of
from ratchet.runtime.jobs import gather
from ratchet.search.diagnostics import MIXED_HINT, saving_in
from ratchet.stats.intervals import Estimate, mean_interval, wilson
from ratchet.tasks.task import Task
from ratchet.verifiers.fallible import Errors
from ratchet.verifiers.verdict import Verdict, check_async, opinion

# What a check finds.

BROKEN = "failed"


class Finding(NamedTuple):
    check: str
    status: str
    """One of ok, note, problem and failed."""
    detail: str


def finding(check: str, fine: bool, detail: str, cure: str) -> Finding:
    return Finding(check, "ok" if fine else "problem", detail if fine else f"{detail}; {cure}")


@dataclass(frozen=True, repr=False)
class Findings(Result):
    """What `check` found. Its `frame` has a row for each thing that it tried."""

    findings: list[Finding]
    setup: dict[str, Any]
    error_rates: dict[str, float] = field(default_factory=dict)
    """What `Fallible` takes, if the verifier was seen to err: `Fallible(verify, **error_rates)`."""

    question = "Is this set-up ready to run?"

    @property
    def tables(self) -> Tables:
        return {"findings": table(self.frame, "Findings", prose=["detail"])}

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.findings)

    @property
    def headline(self) -> str:
        problems = [f.check for f in self.findings if f.status in ("problem", BROKEN)]
        return f"Problems found: {', '.join(problems)}." if problems else "No problem found."

    @property
    def failed(self) -> bool:
        """Whether no run could find anything out."""
        return any(finding.status == BROKEN for finding in self.findings)

    def to_dict(self) -> dict[str, Any]:
        findings = [finding._asdict() for finding in self.findings]
        return {"findings": findings, "error_rates": self.error_rates, "setup": self.setup}


# Tries a verifier on gold answers, on wrong ones and on real replies.

TASKS = 4


def try_verifier(
    tasks: Sequence[Task], drawn: list[list[Draw]], verdicts: list[Verdict]
) -> Iterator[Finding]:
    given: dict[tuple[str, str], set[str]] = {}
    decided: dict[str, dict[str, bool]] = {task.id: {} for task in tasks}

    def ask(task: Task, reply: str) -> str:
        verdict, answer = task.verdict(reply), task.search_reader(reply)
        verdicts.append(verdict)
        if verdict.decision is not None:
            decided[task.id][reply] = verdict.decision
        if answer is not None and (verdict or verdict.about == "answer"):
            given.setdefault((task.id, answer), set()).add(verdict.outcome)
        return verdict.outcome

    if all(task.form and not task.checkable for task in tasks):
        yield Finding("verifier", "note", "there is none, so a valid reply is taken unchecked")
        return
    if not all(task.checkable for task in tasks):
        yield Finding(
            "verifier", "problem", "tasks have no gold answer and no verifier; give --verifier"
        )
        return
    yield Finding("verifier", "note", tasks[0].verifier_kind)
    if golds := [task for task in tasks if task.answer is not None]:
        failed = [task.id for task in golds if ask(task, str(task.answer)) != "accepted"]
        detail = f"{len(golds) - len(failed)} of {len(golds)} accepted"
        yield finding("gold answers", not failed, detail, f"look at {', '.join(failed[:3])}")
    else:
        yield Finding("gold answers", "note", "there are none, so false refutations cannot be seen")
    passed = [task.id for task in tasks[:TASKS] if ask(task, wrong_reply(task)) != "refuted"]
    detail = f"{len(tasks[:TASKS]) - len(passed)} of {len(tasks[:TASKS])} refuted"
    yield finding("wrong answers", not passed, detail, f"look at {', '.join(passed[:3])}")
    sampled = list(zip(tasks, drawn, strict=False))
    distinct = [(task, [*dict.fromkeys(draw.text for draw in each)]) for task, each in sampled]
    replies = [(task, text) for task, texts in distinct for text in texts[:3]]
    changed = sum(len({ask(task, text) for _ in range(3)}) > 1 for task, text in replies)
    detail = f"{changed} of {len(replies)} replies changed verdict over three calls"
    yield finding(
        "verdicts repeat",
        not changed,
        detail,
        "a false refutation is for good, so use --confirm 2, or give its error rates",
    )
    for task, texts in distinct:
        for text in texts[3:]:
            ask(task, text)
    mixed = [pair for pair, outcomes in given.items() if {"accepted", "refuted"} <= outcomes]
    detail = f"{len(mixed)} of {len(given)} answers were both accepted and refuted"
    yield finding("one verdict an answer", not mixed, detail, MIXED_HINT)
    yield _undecided(verdicts)
    searches = [
        [[(d.text, decided[t.id][d.text]) for d in each if d.text in decided[t.id]]]
        for t, each in sampled
    ]
    if tasks[0].refutes_replies and (saving := saving_in(searches, name_of(tasks[0].key))):
        yield Finding("wordings", "note", f"on these draws, {saving}; {saving.hint}")


def _undecided(verdicts: list[Verdict]) -> Finding:
    causes = [verdict.feedback for verdict in verdicts if verdict.decision is None]
    detail = f"{len(causes)} of {len(verdicts)} checks"
    cause = next(filter(None, causes), "it returned None").strip().splitlines()[-1]
    if len(causes) == len(verdicts):
        return Finding("undecided", BROKEN, f"{detail}; the verifier decides nothing: {cause}")
    return finding("undecided", len(causes) <= len(verdicts) // 10, detail, f"one said: {cause}")


def wrong_reply(task: Task) -> str:
    value = value_of(task.gold or "")
    return "wrong_answer" if value is None else spell(value * 7 + 1_000_003)


# Measures how often a verifier errs, and how steadily, on replies whose truth is known.

OF_EACH_KIND = 2
"""Right replies for a task, and wrong ones."""
NAMES = {True: "false refutations", False: "false accepts"}


class Case(NamedTuple):
    """A reply, and two opinions on it."""

    task: str
    is_right: bool
    is_drawn: bool
    errs: tuple[bool, ...]
    """For each opinion that was decided."""


def is_labelled(task: Task) -> bool:
    return task.verify is not None and task.gradable and task.grade != task.verify


async def cases_of(tasks: Sequence[Task], drawn: Sequence[Sequence[Draw]]) -> list[Case]:
    """Where the model gave no right reply at all, or no wrong one, made-up ones stand in."""
    found = await gather(_replies(task, each) for task, each in zip(tasks, drawn, strict=True))
    replies = [(t, *reply, True) for t, each in zip(tasks, found, strict=True) for reply in each]
    golds, kinds = [t for t in tasks if t.answer is not None], {r[2] for r in replies}
    replies += [(task, str(task.answer), True, False) for task in golds if True not in kinds]
    replies += [(task, wrong_reply(task), False, False) for task in golds if False not in kinds]
    return [case for case in await gather(_case(*reply) for reply in replies) if case.errs]


async def _replies(task: Task, drawn: Sequence[Draw]) -> list[tuple[str, bool]]:
    answered = (d.text for d in drawn if read(task.search_reader, d.text, d.finish) is not None)
    truths = await truths_of(task, answered)
    kinds = ([pair for pair in truths.items() if pair[1] is kind] for kind in (True, False))
    return [(text, bool(truth)) for kind in kinds for text, truth in kind[:OF_EACH_KIND]]


async def _case(task: Task, reply: str, is_right: bool, is_drawn: bool) -> Case:
    assert task.verify
    verdicts = [await check_async(opinion(task.verify, number), reply, task) for number in (0, 1)]
    decided = (verdict.decision for verdict in verdicts if verdict.decision is not None)
    return Case(task.id, is_right, is_drawn, tuple(said != is_right for said in decided))


def _rate(cases: Iterable[Case]) -> Estimate:
    """The task is the unit, since a verifier tends to err on all the replies to a hard one."""
    by_task: dict[str, list[bool]] = defaultdict(list)
    for case in cases:
        by_task[case.task] += case.errs
    return mean_interval([fmean(errs) for errs in by_task.values()])


def _steadiness(cases: Sequence[Case], rates: dict[bool, Estimate]) -> Estimate | None:
    """Two fresh opinions that err with chance p differ with chance 2p(1 − p). Steady ones never."""
    pairs = [case for case in cases if len(case.errs) == 2]
    expected = sum(2 * rates[c.is_right].value * (1 - rates[c.is_right].value) for c in pairs)
    differing = sum(len(set(case.errs)) > 1 for case in pairs)
    if not pairs:
        return None
    if not expected:
        return Estimate(1.0, 0.0, 1.0)
    share, low, high = wilson(differing, len(pairs))
    return Estimate(*(max(0.0, 1 - x * len(pairs) / expected) for x in (share, high, low)))


class Measured:
    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = {kind: [case for case in cases if case.is_right is kind] for kind in NAMES}
        self._rates = {kind: _rate(own) for kind, own in self._cases.items() if own}
        self.errs = any(any(case.errs) for case in cases)
        self._steady = _steadiness(cases, self._rates) if self.errs else None

    @property
    def settings(self) -> dict[str, float]:
        """For `Fallible`. Half an error of each kind is added, so that no verdict is certain."""
        is_a_coin = sum(rate.value for rate in self._rates.values()) >= 1
        if not self.errs or len(self._rates) < len(NAMES) or is_a_coin:
            return {}
        found = {}
        for name, kind in (("false_refute", True), ("false_accept", False)):
            count = len(self._cases[kind])
            found[name] = round((self._rates[kind].value * count + 0.5) / (count + 1), 3)
        if sum(found.values()) >= 1:
            return {}
        return found | ({"steady": round(self._steady.value, 2)} if self._steady else {})

    def findings(self, given: Errors | None) -> Iterator[Finding]:
        """`given` has the rates that the user declared."""
        is_wrong = False
        for kind, name in NAMES.items():
            if kind not in self._rates:
                yield Finding(name, "note", "not measured: no such reply got a verdict")
                continue
            rate, declared = self._rates[kind], given[not kind] if given else 0.0
            is_off = not rate.low <= declared <= rate.high if given else rate.value > 0
            is_wrong |= is_off
            yield Finding(name, "problem" if is_off else "ok", self._about(kind))
        if steady := self._steady:
            said = fill("{:.0%} ({:.0%} to {:.0%}) of replies always get one verdict", *steady)
            is_off = bool(given and not steady.low <= given.steady <= steady.high)
            is_wrong |= is_off
            yield Finding("steadiness", "problem" if is_off else "note", said)
        if self.errs:
            yield Finding("error rates", "problem" if is_wrong else "note", self._cure)

    def _about(self, kind: bool) -> str:
        cases = self._cases[kind]
        said = fill("{:.1%} ({:.1%} to {:.1%}) of ", *self._rates[kind])
        what = "right" if kind else "wrong"
        said += f"{len(cases):,} {what} replies to {counted(len({c.task for c in cases}), 'task')}"
        return said + f", made up since the model gave no {what} one" * (not cases[0].is_drawn)

    @property
    def _cure(self) -> str:
        if not (settings := self.settings):
            unknown = "one rate is unknown" if len(self._rates) < len(NAMES) else None
            return (
                f"{unknown or 'it is no better than a coin'}, so mend the verifier, or vote instead"
            )
        flags = " ".join(f"--{name.replace('_', '-')} {x:g}" for name, x in settings.items())
        named = ", ".join(f"{name}={value:g}" for name, value in settings.items())
        return (
            f"its answers are judged, and not verified: use {flags}, or Fallible(verify, {named})"
        )
