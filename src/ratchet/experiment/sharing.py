"""How a run shares its totals: what the user says of it, and the queue that follows."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from ratchet.draws.model import Model
from ratchet.errors import InputError
from ratchet.experiment.line import AHEAD, ORDERS, Line
from ratchet.experiment.plan import TOTAL_CALLS, Plan
from ratchet.search.receipt import Receipt

LAST_RATES = "accepted of the last calls"
"""In a setup, for each arm that shares a total of calls."""
LAST_SHARE = 4
"""The last calls are one in so many."""
LISTED = 20
"""A setup only counts more stakes than these."""

Stakes = Mapping[Any, float]


def stakes_of(given: Stakes | None, ids: Iterable[str]) -> dict[str, float]:
    """For every task. It is 1 unless given."""
    stakes = dict.fromkeys(ids, 1.0)
    if given is None:
        return stakes
    if not hasattr(given, "items"):
        raise InputError(f'stakes map task ids to numbers, as in {{"7": 5}}; this is {given!r:.60}')
    for task, stake in given.items():
        if str(task) not in stakes:
            raise InputError(f"stakes are given for {task!r:.60}, which is not a task's id")
        if not (isinstance(stake, Real) and 0 < float(stake) < math.inf):
            raise InputError(f"the stake of task {task} must be a number above 0, not {stake!r}")
        stakes[str(task)] = float(stake)
    return stakes


def require_total(stakes: Stakes | None, has_total: bool) -> None:
    if stakes is not None and len(stakes) and not has_total:
        raise InputError("stakes decide which task gets a total's next call; give total_calls")


def line_for(plan: Plan, model: Model) -> Line:
    """A table or a log takes no time, so nothing is gained by serving its searches together."""
    order, takes_time = ORDERS[plan.arm.queue], model.is_batched or model.billed
    is_hedged = plan.policy.verifies and plan.arm.queue == "chance"
    ahead = AHEAD if takes_time else None
    return Line(order, plan.total_calls or math.inf, ahead, is_hedged=is_hedged)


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
