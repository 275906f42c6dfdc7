"""Shares a run's totals among its searches: each next call goes where it is worth most."""

import asyncio
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, zip_longest

from ratchet.draws.spending import Amount
from ratchet.draws.totals import Total
from ratchet.experiment.hopeless import FirstSteps
from ratchet.experiment.line import Line, Ticket
from ratchet.runtime.clock import queueing
from ratchet.tasks.task import Task
from ratchet.verifiers.gate import Gate
from ratchet.verifiers.review import Review, Waiting
from ratchet.verifiers.sheet import Question

MARGIN = 2
"""Steps go side by side while a total could pay for each so many times over."""


class Queue(Gate):
    """Lets each line's waves go, `width` searches at a time. Grading passes it without waiting."""

    def __init__(self, total: Total, width: int, first: FirstSteps) -> None:
        self.total, self.width = total, width
        self.first = first
        self._lines: dict[Line, None] = {}
        self.overtime, self.has_failed = 0.0, False
        self._working = 0
        self._ready: deque[Ticket] = deque()
        self._dearest: Amount | None = None
        """The most that one step of a search has cost, once any has cost something."""
        self._places: dict[str, int] = {}
        self._seats: Counter[str] = Counter()
        """By task, the searches that have not ended."""
        self._questions: dict[Review, dict[Question, float]] = {}

    def admit(self, line: Line, task: Task) -> int:
        """Every search must be admitted before the first begins. It gives the task's place."""
        self._working += 1
        self._lines[line] = None
        self._seats[task.id] += 1
        return self._places.setdefault(task.id, len(self._places))

    async def wait(self, ticket: Ticket) -> None:
        asyncio.get_running_loop().call_soon(self._rest)  # or it could wake before those ahead
        try:
            with queueing():
                await ticket.called
        finally:
            self._working += ticket.called.cancelled()

    def leave(self, task: Task) -> None:
        """A task's last search keeps its place until the task is `graded`."""
        self._seats[task.id] -= 1
        if self._seats[task.id]:
            self._rest()

    def graded(self) -> None:
        self._rest()

    def note_cost(self, step: Amount) -> None:
        if step.money > 0 if self.total.in_money else step.tokens:
            self._dearest = (self._dearest or Amount()).at_least(step)

    def _rest(self) -> None:
        self._working -= 1
        while self._has_room() and not self.has_failed:
            if not (self._ready or self._working):
                waves = zip_longest(*(line.wave() for line in self._lines))
                self._ready.extend(filter(None, chain.from_iterable(waves)))
            if not self._ready:
                return
            if not (ticket := self._ready.popleft()).called.cancelled():
                self._working += 1
                ticket.called.set_result(None)

    def _has_room(self) -> bool:
        """The last of a total is spent a step at a time, so that no race decides who gets it."""
        if not self._working:
            return True
        if self._working >= self.width or not self._ready:
            return False
        if not self.total.limits_spending or self._ready[0].is_free:
            return True
        steps = MARGIN * (self._working + 1)
        return self._dearest is not None and self.total.can_pay(self._dearest, steps)

    def put_off(self, waiting: Waiting, chance: float) -> None:
        questions = self._questions.setdefault(waiting.review, {})
        questions[waiting.question] = max(chance, questions.get(waiting.question, 0))

    @contextmanager
    def reviewing(self) -> Iterator[None]:
        """The sheets get their new rows at the end, the most worth checking first."""
        try:
            yield
        finally:
            for review, worth in self._questions.items():
                review.ask(sorted(worth, key=lambda q: (-worth[q], self._places.get(q.task, 0), q)))

    @property
    def waiting(self) -> dict[str, int]:
        """By sheet, the replies that this run needs a person to judge."""
        return {
            str(r.latest): len({q.shown for q in asked}) for r, asked in self._questions.items()
        }
