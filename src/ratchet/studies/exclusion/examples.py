"""Some searches of a replay, kept so that a reader can see them. All would not fit in memory."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from ratchet.display.browser import Graded
from ratchet.experiment.grading import Grade
from ratchet.experiment.rows import Outcome
from ratchet.search.receipt import Receipt

MOST_TASKS = 300
"""Of those on which two arms differ, and of the others."""

Played = list[tuple[Receipt, Grade]]


class Examples:
    """One order of each task: if possible, one that shows why arm `a` or arm `b` led on it."""

    def __init__(self, a: str | None, b: str | None) -> None:
        self._signs = {a: 1, b: -1}
        self._kept = Counter[bool]()
        self._by_task: dict[str, Callable[[], Played]] = {}

    def offer(
        self, tasks: Sequence[str], rows: Sequence[Outcome], play: Callable[[str, int], Played]
    ) -> None:
        """`rows` hold for each of these tasks. `play` is called only if a page is made."""
        gaps = Counter[int]()
        for row in rows:
            gaps[row.seed] += self._signs.get(row.arm, 0) * bool(row.solved)
        lead = gaps.total()
        seed = max(gaps, key=lambda seed: gaps[seed] * lead)
        for task in tasks[: MOST_TASKS - self._kept[bool(lead)]]:
            self._kept[bool(lead)] += 1
            self._by_task[task] = partial(play, task, seed)

    @cached_property
    def graded(self) -> list[Graded]:
        return list(self._graded())

    def _graded(self) -> Iterator[Graded]:
        for task in sorted(self._by_task):
            for receipt, grade in self._by_task[task]():
                yield Graded(receipt.arm, receipt, None if grade.ungraded else grade.solved, None)
