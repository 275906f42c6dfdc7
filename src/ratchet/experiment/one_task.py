"""One task's part of a run, and a regression gate's decision on whether to go on to the next."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ratchet.draws.model import Model
from ratchet.draws.spending import Amount
from ratchet.draws.totals import Tab, Total
from ratchet.errors import InputError
from ratchet.experiment.compared import NO_WORSE, STOPPED_OF, Compared, compare_sides, design
from ratchet.experiment.grading import Grade, grade_all
from ratchet.experiment.outcomes import frame_of, outcome
from ratchet.experiment.plan import Plan
from ratchet.experiment.queue import Queue, Seat
from ratchet.runtime.jobs import gather
from ratchet.search.receipt import Receipt
from ratchet.stats.no_worse import require_margin
from ratchet.tasks.task import Task
from ratchet.verifiers.costly import OPEN, Gate

# One task's part of a run: a search for every arm and seed, and then their grading.


Seats = dict[tuple[str, int], Seat]
"""One task's, by arm and seed."""


class Done(NamedTuple):
    """One task's part of a run."""

    receipts: list[Receipt]
    grades: list[Grade]
    grading_calls: int
    grading: Amount
    paid: Amount
    unsure: Amount


async def one_task(
    task: Task,
    *models: Model,
    plans: list[Plan],
    seeds: range,
    total: Total | None = None,
) -> Done:
    """Run and grade one task's searches. Their spending is added to the run's unlimited `total`,
    which an executor's workers do not have."""
    arms = zip(plans, models, strict=True)
    searches = (p.search(model, task, seed) for p, model in arms for seed in seeds)
    with (share := Total(within=total)).in_force():
        return await _graded(task, plans, await gather(searches), share, OPEN)


async def queued_task(
    task: Task,
    *models: Model,
    plans: list[Plan],
    queue: Queue,
    seats: dict[str, Seats],
) -> Done:
    arms = {p.name: partial(p.search, model, task) for p, model in zip(plans, models, strict=True)}
    searches = (
        seat.sit(partial(arms[arm], seed)) for (arm, seed), seat in seats.pop(task.id).items()
    )
    with (share := Total(within=queue.total)).in_force():
        done = await _graded(task, plans, await gather(searches), share, queue)
    queue.graded()
    return done


async def _graded(
    task: Task, plans: list[Plan], receipts: list[Receipt], share: Total, gate: Gate
) -> Done:
    with (grading := Tab()).in_force():
        own_verifier = [p.name for p in plans if p.arm.verify]
        grades, calls = await grade_all(task, receipts, own_verifier, gate)
    return Done(receipts, grades, calls, grading.judged, share.paid, share.unsure)


# A run that is a regression gate: which arm is judged, and when it has seen enough.

FIRST_LOOK, GROWTH = 16, 8
"""It looks after every 16 tasks, and in a long run whenever it has done an eighth more."""


def new_and_old(arms: Sequence[str]) -> tuple[str, str]:
    """The second against the first, unless their names say otherwise."""
    first, second = arms
    return (first, second) if (first, second) in (("A", "B"), ("new", "old")) else (second, first)


@dataclass(frozen=True)
class Gating:
    new: str
    old: str
    margin: float
    stops_early: bool

    @classmethod
    def of(
        cls, arms: Sequence[str], margin: float | None, stops_early: bool, shares_calls: bool
    ) -> "Gating | None":
        if margin is None:
            if stops_early:
                raise InputError("to stop early, give the margin as no_worse (--no-worse 0.03)")
            return None
        require_margin(margin)
        if len(arms) != 2:
            raise InputError(f"no_worse takes two arms, the old and the new, and not {len(arms)}")
        if stops_early and shares_calls:
            raise InputError(
                "total_calls is shared by all the tasks, so such a run cannot stop early"
            )
        return cls(*new_and_old(arms), margin, stops_early)

    def batches(self, tasks: Sequence[Task], seed: int) -> Iterator[list[Task]]:
        """In a random order, since a file's first tasks are seldom like the rest."""
        if not self.stops_early:
            yield list(tasks)
            return
        shuffled = sorted(tasks, key=lambda task: task.id)
        random.Random(seed).shuffle(shuffled)
        start = 0
        while start < len(shuffled):
            end = start + max(FIRST_LOOK, start // GROWTH)
            yield shuffled[start:end]
            start = end

    def has_seen_enough(self, found: Sequence[Done]) -> bool:
        """Once the verdict is clear, or a total or a review leaves it no verdict to give."""
        rows = (row for done in found for row in map(outcome, done.receipts, done.grades))
        so_far = Compared(frame_of(rows), {NO_WORSE: self.margin, STOPPED_OF: len(found)})
        new, old = so_far.side(self.new), so_far.side(self.old)
        if not new.scores.keys() & old.scores.keys():
            return bool(new.unfinished or old.unfinished)
        gate = compare_sides(new, old, (self.new, self.old), None, at_equal_cost=True)
        return gate.doubt in ("", "void")

    def described(self, done: int, tasks: int) -> dict[str, Any]:
        """For the run's setup."""
        stopped = {STOPPED_OF: tasks} if done < tasks else {}
        return design(self.new, self.old) | {NO_WORSE: self.margin} | stopped
