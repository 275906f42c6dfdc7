"""A governor that shares one budget of verifier calls among tasks of differing stakes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from ratchet.draws.model import Model
from ratchet.errors import InputError, require_positive
from ratchet.experiment.line import Line
from ratchet.experiment.plan import Arm, plan
from ratchet.experiment.queue import serve
from ratchet.experiment.sharing import stakes_of
from ratchet.models.function import Generate, as_model
from ratchet.policies.choosing import policy_for
from ratchet.runtime.jobs import run
from ratchet.search.receipt import Receipt
from ratchet.search.stops import ABSTAINED, RUN_OUT_OF_CALLS, STOPPED
from ratchet.tasks.task import Task, task_list
from ratchet.verifiers.costly import Claim

STAKES = {"critical": 5.0, "routine": 2.0, "optional": 1.0}


@dataclass(frozen=True)
class Governor:
    """Gives each next call to the task with the greatest stake times chance of success.

    After k failures the chance is taken as 1/(k + 2), by the rule of succession. A task is stopped
    when the budget is gone or that product falls below `worth`, and abstained from if it never ran.
    `rt.run(…, total_calls=…)` goes by each reply's own chance instead.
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
        named = {task.id: "routine" for task in listed} | dict(stakes)
        weights = stakes_of(
            {id: weight(stake) for id, stake in named.items()}, [task.id for task in listed]
        )
        policy = policy_for(source)
        arm, _ = plan(policy.name, Arm(policy), source, {}, self.calls)
        line = Line(_by_succession, self.calls, ahead=0, least=self.worth)
        receipts = run(serve(line, arm, [(source, task) for task in listed], weights, seed))
        return list(map(_as_governed, receipts))


def _by_succession(claim: Claim, stake: float) -> float:
    return stake / (claim.calls + 2)


def _as_governed(receipt: Receipt) -> Receipt:
    if receipt.stop_reason != RUN_OUT_OF_CALLS:
        return receipt
    return replace(receipt, stop_reason=STOPPED if receipt.verifier_calls else ABSTAINED)


def weight(stake: str | float) -> float:
    value = STAKES.get(stake.strip().lower(), 0) if isinstance(stake, str) else stake
    if not value > 0:
        raise InputError(f"a stake is {', '.join(STAKES)} or a number above 0, not {stake!r}")
    return value
