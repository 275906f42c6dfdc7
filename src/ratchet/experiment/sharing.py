"""Sets up the searches that share a run's totals, and sums up how they fared."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from ratchet.draws.model import Model
from ratchet.draws.totals import Total
from ratchet.errors import InputError
from ratchet.experiment.fail_fast import FirstSteps
from ratchet.experiment.scheduler import Client, Queue, Scheduler, worth_of
from ratchet.plan import TOTAL_CALLS, Plan
from ratchet.search.receipt import Receipt
from ratchet.tasks.task import Task
from ratchet.verifiers.review import Question, Review, Waiting

LAST_RATES = "accepted of the last calls"
LAST_SHARE = 4
"""An arm's last calls are one in so many."""
LISTED = 20
"""A run's configuration lists up to so many stakes, and only counts more."""

Stakes = Mapping[Any, float]


class Sharing:
    """Runs the searches of some tasks under one scheduler."""

    def __init__(
        self,
        arms: Iterable[tuple[Plan, Model]],
        ids: Sequence[str],
        seeds: Sequence[int],
        stakes: Mapping[str, float],
        total: Total,
        width: int,
        watch: FirstSteps | None = None,
    ) -> None:
        """At most `width` tasks are at work at once. Each of the tasks' searches must be run."""
        self._queues = {(p.name, seed): Queue(p, m, total) for p, m in arms for seed in seeds}
        each = len(self._queues)
        self.scheduler = Scheduler(
            self._queues.values(), each * len(ids), each * width, total, watch
        )
        self._stakes, self._open = stakes, dict.fromkeys(ids, each)
        self._positions = {task: position for position, task in enumerate(ids)}
        self._questions: dict[Review, dict[Question, float]] = {}

    async def search(self, plan: Plan, model: Model, task: Task, seed: int) -> Receipt:
        """Run one search. A task's last search leaves it to its grading to let the next one go."""
        queue, stake = self._queues[plan.name, seed], self._stakes.get(task.id, 1.0)
        client = Client(self.scheduler, queue, self._positions[task.id], stake)
        try:
            receipt = await plan.search(model, task, seed, client, self.put_off)
        except BaseException:
            self.scheduler.has_failed = True
            raise
        client.end_step()
        self._open[task.id] -= 1
        if self._open[task.id]:
            self.scheduler.rest()
        return receipt

    def renumbered(self, receipt: Receipt) -> Receipt:
        return self._queues[receipt.arm, receipt.seed].renumbered(receipt)

    def put_off(self, waiting: Waiting, chance: float) -> None:
        """Keep a reply that a person has yet to judge until `ask_reviewers`."""
        asked, question = self._questions.setdefault(waiting.review, {}), waiting.question
        worth = worth_of(chance, self._stakes.get(question.task, 1.0))
        asked[question] = max(worth, asked.get(question, 0))

    def ask_reviewers(self) -> dict[str, int]:
        """Add the rows to their sheets, the most worth checking first, and count them by sheet."""
        for review, worth in self._questions.items():
            review.ask(sorted(worth, key=lambda q: (-worth[q], self._positions.get(q.task, 0), q)))
        return {
            str(r.latest): len({q.shown for q in asked}) for r, asked in self._questions.items()
        }


def stakes_of(given: Stakes | None, ids: Iterable[str]) -> dict[str, float]:
    """Check the stakes that a user gave, and return them by task id."""
    if given is None:
        return {}
    if not hasattr(given, "items"):
        raise InputError(f'stakes map task ids to numbers, as in {{"7": 5}}; this is {given!r:.60}')
    known = set(ids)
    for task, stake in given.items():
        if str(task) not in known:
            raise InputError(f"stakes are given for {task!r:.60}, which is not a task's id")
        if not (isinstance(stake, Real) and 0 < float(stake) < math.inf):
            raise InputError(f"the stake of task {task} must be a number above 0, not {stake!r}")
    return {str(task): float(stake) for task, stake in given.items()}


def require_total(stakes: Stakes | None, has_total: bool) -> None:
    if stakes is not None and len(stakes) and not has_total:
        raise InputError("stakes decide which task gets a total's next call; give total_calls")


class LastCalls:
    """By arm, how the last calls of its totals fared: about what one more would have solved."""

    def __init__(self) -> None:
        self._accepted: dict[str, Counter[bool]] = {}

    def add(self, plan: Plan, receipts: Sequence[Receipt]) -> None:
        """Those of one seed. If it had calls to spare, no task's call was another's loss."""
        events = (event for receipt in receipts for event in receipt.events)
        calls = sorted((e.turn, e.outcome == "accepted") for e in events if e.turn is not None)
        if len(calls) == plan.total_calls:
            last = calls[-math.ceil(len(calls) / LAST_SHARE) :]
            self._accepted.setdefault(plan.name, Counter()).update(said for _, said in last)

    @property
    def rates(self) -> dict[str, float]:
        return {arm: round((n[True] + 1) / (n.total() + 2), 4) for arm, n in self._accepted.items()}


def about_sharing(
    total_calls: int | None, stakes: Stakes | None, last: LastCalls
) -> dict[str, Any]:
    """For a setup."""
    said: dict[str, Any] = {TOTAL_CALLS: total_calls, LAST_RATES: last.rates} if total_calls else {}
    if stakes is not None and len(stakes):
        given = {str(task): float(stake) for task, stake in stakes.items()}
        said["stakes"] = given if len(given) <= LISTED else f"for {len(given):,} tasks"
    return said
