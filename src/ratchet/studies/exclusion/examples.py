"""Some searches of a replay, kept so that a reader can see them. All would not fit in memory."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from ratchet.display.browser import Graded
from ratchet.experiment.grading import Grade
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
        self, tasks: Sequence[str], played: Played, play: Callable[[str, int], Played]
    ) -> None:
        """Only the first of these alike tasks was played. `play` does another, under one seed."""
        gaps = Counter[int]()
        for receipt, grade in played:
            gaps[receipt.seed] += self._signs.get(receipt.arm, 0) * grade.solved
        lead = gaps.total()
        seed = max(gaps, key=lambda seed: gaps[seed] * lead)
        for place, task in enumerate(tasks[: MOST_TASKS - self._kept[bool(lead)]]):
            self._kept[bool(lead)] += 1
            if place:  # it is played only if a page is made
                self._by_task[task] = partial(play, task, seed)
            else:
                self._by_task[task] = [each for each in played if each[0].seed == seed].copy

    @cached_property
    def graded(self) -> list[Graded]:
        return list(self._graded())

    def _graded(self) -> Iterator[Graded]:
        for task in sorted(self._by_task):
            for receipt, grade in self._by_task[task]():
                yield Graded(receipt.arm, receipt, None if grade.ungraded else grade.solved, None)
