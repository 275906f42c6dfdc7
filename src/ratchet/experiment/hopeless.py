"""Ends a run whose first tasks show that it can find nothing out."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from ratchet.errors import RunError
from ratchet.experiment.plan import Plan
from ratchet.search.receipt import CHECKS, UNFINISHED_CHECK, Event, Receipt
from ratchet.search.stops import BLANK_DRAWS, MODEL_ERROR
from ratchet.search.trouble import BLANK, error_in, is_blank, why_blank
from ratchet.verifiers.verdict import Verdict

FIRST_TASKS, FIRST_STEPS = 8, 48
LONG_RUN, TASKS_FOR_ERRORS, NEARLY_ALL = 200, 48, 0.9
"""A run of so many tasks stops if errors end this share of the searches on its first ones. A
shorter run costs little to finish, and fails only if errors end all its searches."""


class _Watch:
    """The first steps of one kind to begin: enough of them, on enough tasks."""

    def __init__(self, tasks: int) -> None:
        self._tasks, self._seen = tasks, set[str]()
        self.begun = self._failed = 0

    @property
    def _has_enough(self) -> bool:
        return not self._tasks or (self.begun >= FIRST_STEPS and len(self._seen) >= self._tasks)

    def begins(self, task: str) -> bool:
        """Whether this one is among them."""
        if self._has_enough:
            return False
        self.begun += 1
        self._seen.add(task)
        return True

    def fails(self) -> bool:
        """Whether they all have, now."""
        self._failed += 1
        return self._has_enough and self._failed == self.begun


class FirstSteps:
    """Where searches share a total they all end late, so the first rounds and calls are watched."""

    def __init__(self, tasks: int, gives_up: bool) -> None:
        enough = min(tasks, FIRST_TASKS)
        self.rounds, self.calls = _Watch(enough if gives_up else 0), _Watch(enough)
        self._blank: list[Event] = []
        self._feedback: list[str] = []

    @classmethod
    def unwatched(cls) -> "FirstSteps":
        return cls(0, gives_up=False)

    def drew(self, events: Sequence[Event]) -> None:
        if events and all(event.outcome in BLANK for event in events):
            self._blank += events
            if self.rounds.fails():
                raise _no_answers(f"in the first {self.rounds.begun} rounds", self._blank)

    def heard(self, verdict: Verdict) -> None:
        if verdict.decision is None:
            self._feedback.append(verdict.feedback)
            if self.calls.fails():
                raise _undecided(f"the first {self.calls.begun} checks", self._feedback)


def require_hope(receipts: Sequence[Receipt], plans: Mapping[str, Plan]) -> None:
    """`receipts` are those of the first tasks in order, so that timing has no say."""
    tasks = len({receipt.task for receipt in receipts})
    where = "the first task" if tasks == 1 else f"the first {tasks} tasks"
    checks = [event for receipt in receipts for event in receipt.events if event.outcome in CHECKS]
    ended = [event for event in checks if event.feedback != UNFINISHED_CHECK]
    if ended and all(event.outcome == "undecided" for event in ended):
        raise _undecided(f"all {len(ended)} checks on {where}", [e.feedback for e in ended])
    gives_up = all(plans[receipt.arm].budget.gives_up for receipt in receipts)
    draws = sum(receipt.generations for receipt in receipts)
    if gives_up and draws >= BLANK_DRAWS and all(_had_nothing(receipt) for receipt in receipts):
        raise _no_answers(f"on {where}", chain(*(receipt.events for receipt in receipts)))


def require_few_errors(receipts: Sequence[Receipt], share: float) -> None:
    failed = [receipt for receipt in receipts if receipt.stop_reason == MODEL_ERROR]
    if len(failed) >= share * len(receipts):
        said = f"errors ended {len(failed)} of {len(receipts)} searches"
        raise RunError(f"the run failed, since {said}: {error_in(failed[0])}")


def _undecided(which: str, feedback: Sequence[str]) -> RunError:
    ((cause, _),) = Counter(feedback).most_common(1)
    said = f"the run was stopped, since {which} were undecided"
    return RunError(f"{said}: {_ends_of(cause) or 'the verifier returned None'}")


def _no_answers(where: str, events: Iterable[Event]) -> RunError:
    return RunError(
        f"the run was stopped, since no reply {where} had an answer: {why_blank(events)}"
    )


def _had_nothing(receipt: Receipt) -> bool:
    return is_blank(receipt) and all(event.answer is None for event in receipt.events)


def _ends_of(feedback: str) -> str:
    """The first line says what happened, and the last of a traceback says why."""
    lines = feedback.strip().splitlines()
    return " … ".join(line[:300] for line in dict.fromkeys(lines[:1] + lines[-1:]))
