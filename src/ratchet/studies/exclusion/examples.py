"""A few searches of a replay, kept so that a reader can see them. All would not fit in memory."""

from collections import Counter
from collections.abc import Sequence

from ratchet.experiment.export import Asked
from ratchet.experiment.grading import Grade
from ratchet.experiment.runs import Runs
from ratchet.search.receipt import Receipt
from ratchet.tasks.task import Task

MOST_TASKS = 300
"""Of those on which two arms differ, and of the others."""


class Examples:
    """One seed of each task: if possible, one that shows why arm `a` or arm `b` led on it."""

    def __init__(self, a: str | None, b: str | None) -> None:
        self._signs = {a: 1, b: -1}
        self._kept = Counter[bool]()
        self._receipts: list[Receipt] = []
        self._grades: list[Grade] = []
        self._asked: dict[str, Asked] = {}

    def offer(self, task: Task, receipts: Sequence[Receipt], grades: Sequence[Grade]) -> None:
        searches, gaps = list(zip(receipts, grades, strict=True)), Counter[int]()
        for receipt, grade in searches:
            gaps[receipt.seed] += self._signs.get(receipt.arm, 0) * grade.solved
        lead = gaps.total()
        self._kept[bool(lead)] += 1
        if self._kept[bool(lead)] > MOST_TASKS:
            return
        seed = max(gaps, key=lambda seed: gaps[seed] * lead)
        self._receipts += [receipt for receipt, _ in searches if receipt.seed == seed]
        self._grades += [grade for receipt, grade in searches if receipt.seed == seed]
        self._asked[task.id] = Asked.of(task)

    @property
    def runs(self) -> Runs | None:
        if not self._receipts:
            return None
        return Runs(self._receipts, self._grades, {"arms": {}}, self._asked)
