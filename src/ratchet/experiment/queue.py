"""Shares a run's totals among its searches: each next call goes where it is worth most."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, zip_longest

from ratchet.draws.model import Model
from ratchet.draws.spending import Amount
from ratchet.draws.totals import NO_TOTAL, RUN_OUT_OF_TIME, Spent, Total, current_total
from ratchet.experiment.hopeless import FirstSteps
from ratchet.experiment.line import ASKED, Line, Ticket
from ratchet.experiment.plan import Plan
from ratchet.experiment.workers import usual_width
from ratchet.rounding import significant
from ratchet.runtime.clock import queueing
from ratchet.runtime.jobs import gather
from ratchet.search.receipt import Event, Receipt
from ratchet.search.stops import RUN_OUT_OF_CALLS
from ratchet.tasks.task import Task
from ratchet.verifiers.costly import Claim, Gate
from ratchet.verifiers.review import Question, Review, Waiting, review_in
from ratchet.verifiers.verdict import Verdict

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


# One search's place in a run's queue: what its next step is worth, and whether it must wait.

OVERTIME, LEAST_OVERTIME = 0.1, 1.0
"""After the deadline, replies in hand are checked for this share of the time, or for a second."""


class Seat(Gate):
    """One search's gate."""

    rations = True

    def __init__(self, queue: Queue, line: Line, model: Model, task: Task, stake: float) -> None:
        self._queue, self._line, self._model = queue, line, model
        self._task, self._stake, self._place = task, stake, queue.admit(line, task)
        self._review = review_in(task.verify)
        self._ticket: Ticket | None = None
        self._is_first = False
        self._bill, self._billed, self._events = NO_TOTAL, Amount(), 0
        self._lock = asyncio.Lock()

    async def sit(self, search: Callable[[Gate], Awaitable[Receipt]]) -> Receipt:
        self._bill = Total(within=current_total())
        try:
            with self._bill.in_force():
                receipt = await search(self)
            self._end_step(receipt.events)
        except BaseException:
            self._queue.has_failed = True
            raise
        self._queue.leave(self._task)
        return receipt

    async def turn(self, claim: Claim) -> int | None:
        async with self._lock:
            worth = self._worth(claim)
            if not (self._ticket and self._covers(self._ticket, claim, worth)):
                await self._wait(claim, worth)
            return None if claim.reply is None else self._take_call()

    def _worth(self, claim: Claim) -> float:
        if self._review and self._review.has_asked(self._task, claim.reply, claim.calls):
            return ASKED
        if claim.reply is None and self._draws_are_dear:
            claim = claim._replace(chance=1 / (claim.draws + 2))
        return _rounded(self._line.worth(claim, self._stake))

    @property
    def _draws_are_dear(self) -> bool:
        """Whether they use up the total that binds, so that each draw has to earn its place."""
        total = self._queue.total
        if self._line.has_total:
            return False
        return total.charges_for(self._model.entries) or (total.is_timed and self._model.billed)

    def _covers(self, ticket: Ticket, claim: Claim, worth: float) -> bool:
        """Whether the search can go on without waiting again."""
        if ticket.by_turns:
            return ticket.turn is not None
        if claim.reply is None:
            return worth >= ticket.worth and (ticket.turn is not None or self._line.has_more)
        if ticket.is_call or self._line.has_total:
            return worth >= ticket.worth and ticket.turn is not None
        is_late = not claim.calls and self._queue.total.is_half_over
        return worth >= ticket.worth or self._draws_are_dear or is_late

    async def _wait(self, claim: Claim, worth: float) -> None:
        self._end_step(claim.events)
        is_call = claim.reply is not None
        is_free = not (is_call or self._queue.total.charges_for(self._model.entries))
        ticket = self._ticket = Ticket(worth, self._stake, is_call, is_free)
        self._line.join(ticket, claim.calls, self._place)
        await self._queue.wait(ticket)
        if ticket.is_refused:
            raise Spent(RUN_OUT_OF_CALLS)
        self._is_first = not is_call and self._queue.first.rounds.begins(self._task.id)

    def _take_call(self) -> int | None:
        assert self._ticket
        total = self._queue.total
        if self._queue.overtime > max(LEAST_OVERTIME, OVERTIME * total.seconds):
            raise Spent(RUN_OUT_OF_TIME)
        turn, self._ticket.turn, self._ticket.is_call = self._ticket.turn, None, True
        return turn if self._line.has_total else None

    def _end_step(self, events: Sequence[Event]) -> None:
        if self._ticket:
            self._line.take_back(self._ticket)
        if self._is_first:
            self._queue.first.drew(events)
        self._is_first = False
        if self._queue.total.limits_spending:
            self._queue.note_cost(self._cost_of_step(events))

    def _cost_of_step(self, events: Sequence[Event]) -> Amount:
        """Stored draws count as if they were new, since they show what the next ones may cost."""
        new, paid = events[self._events :], self._bill.paid.plus(self._bill.unsure)
        drawn = Amount(sum(e.tokens for e in new), sum(e.cost or 0 for e in new))
        step = paid.minus(self._billed).at_least(drawn)
        self._events, self._billed = len(events), paid
        return step

    async def verdict(self, ask: Callable[[], Awaitable[Verdict]], chance: float = 0.0) -> Verdict:
        queue, ticket, began = self._queue, self._ticket, time.monotonic()
        is_first, is_late = queue.first.calls.begins(self._task.id), queue.total.is_over
        verdict = await queue.verdict(ask, _rounded(self._stake * chance))
        queue.overtime += (time.monotonic() - began) * is_late
        if ticket:
            ticket.is_accepted = bool(verdict)
        if is_first:
            queue.first.heard(verdict)
        return verdict


def _rounded(worth: float) -> float:
    """So that equal chances tie, whatever their last digits."""
    return significant(worth, 6)


async def serve(
    line: Line,
    plan: Plan,
    tasks: Sequence[tuple[Model, Task]],
    stakes: Mapping[str, float],
    seed: int,
) -> list[Receipt]:
    """One arm's searches under one total of calls, ungraded. Each task comes with its model."""
    queue = Queue(Total(), usual_width([tasks[0][0]]), FirstSteps.unwatched())
    seats = [Seat(queue, line, model, task, stakes[task.id]) for model, task in tasks]

    async def search(seat: Seat, model: Model, task: Task) -> Receipt:
        receipt = await seat.sit(partial(plan.search, model, task, seed))
        queue.graded()
        return receipt

    with queue.reviewing(), tasks[0][0].verdicts.in_force():
        receipts = await gather(
            search(seat, *each) for seat, each in zip(seats, tasks, strict=True)
        )
    return list(map(line.numbered, receipts))
