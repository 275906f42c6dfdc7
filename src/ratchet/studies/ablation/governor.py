"""A governor that shares one budget of verifier calls among tasks of differing stakes."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from ratchet.draws.model import Model
from ratchet.errors import InputError, require_positive
from ratchet.models.function import Generate, as_model
from ratchet.policies.lookup import policy_for
from ratchet.runtime.jobs import gather, run
from ratchet.search.limits import GENERATIONS_PER_CALL, Budget
from ratchet.search.loop import run_search
from ratchet.search.receipt import Receipt
from ratchet.search.search import Search
from ratchet.search.stops import ABSTAINED, STOPPED
from ratchet.tasks.task import Task, task_list

STAKES = {"critical": 5.0, "routine": 2.0, "optional": 1.0}


@dataclass(frozen=True)
class Governor:
    """Gives each next call to the task with the greatest stake times chance of success.

    After k failures the chance is taken as 1/(k + 2), by the rule of succession. A task is stopped
    when the budget is gone or that product falls below `worth`, and abstained from if it never ran.
    """

    calls: int
    worth: float = 0.0

    def __post_init__(self) -> None:
        require_positive(calls=self.calls)

    def solve(
        self,
        model: Model | Generate,
        tasks: Iterable[Task],
        stakes: Mapping[str, str | float],
        seed: int = 0,
    ) -> list[Receipt]:
        """`stakes` maps task ids to critical, routine, optional or a weight. Others are routine."""
        source, listed = as_model(model), task_list(tasks, checkable=True)
        if strangers := stakes.keys() - {task.id for task in listed}:
            raise InputError(f"stakes are given for {min(strangers)!r}, which is not a task's id")
        shared = _SharedBudget(
            self, {task.id: weight(stakes.get(task.id, "routine")) for task in listed}
        )
        policy = policy_for(source)
        budget = Budget.of(calls=self.calls, generations=GENERATIONS_PER_CALL * min(self.calls, 10))
        budget = replace(budget, gives_up=True)

        async def governed(task: Task) -> Receipt:
            receipt = await run_search(
                source, task, policy.function, policy.name, budget, seed, parts=[shared.join]
            )
            shared.leave(task.id, receipt.verifier_calls)
            return receipt

        return run(gather(map(governed, listed)))


def weight(stake: str | float) -> float:
    value = STAKES.get(stake.strip().lower(), 0) if isinstance(stake, str) else stake
    if not value > 0:
        raise InputError(f"a stake is {', '.join(STAKES)} or a number above 0, not {stake!r}")
    return value


class _SharedBudget:
    """Grants calls only when every open search is asking, so that timing never matters."""

    def __init__(self, governor: Governor, stakes: dict[str, float]) -> None:
        self.left, self.worth, self.stakes = governor.calls, governor.worth, stakes
        self.granted = dict.fromkeys(stakes, 0)
        self.asking: dict[str, asyncio.Future[bool]] = {}

    def join(self, search: Search) -> None:
        search.before_round.append(partial(self._wait, search))

    async def _wait(self, search: Search) -> None:
        if search.calls >= self.granted[search.task_id]:
            granted = self.asking[search.task_id] = asyncio.Future()
            self._grant()
            if not await granted:
                search.stop(STOPPED if search.calls else ABSTAINED)

    def leave(self, task: str, spent: int) -> None:
        self.left += self.granted.pop(task) - spent
        self._grant()

    def _grant(self) -> None:
        if not self.granted or len(self.asking) < len(self.granted):
            return
        values = {task: self.stakes[task] / (calls + 2) for task, calls in self.granted.items()}
        best = max(values.values())
        claimants = [task for task, value in values.items() if value == best >= self.worth]
        chosen = claimants[: self.left]
        self.left -= len(chosen)
        for task in chosen or values:
            self.granted[task] += bool(chosen)
            self.asking.pop(task).set_result(bool(chosen))
