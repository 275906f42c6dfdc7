"""The obvious use of "too high" and "too low": halve the range, and ask no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from ratchet.constraints import Range, from_feedback
from ratchet.constraints.kinds import whole
from ratchet.search.search import Search
from ratchet.tasks.task import Task


@dataclass(frozen=True)
class Bisection:
    """A policy that knows only that the answer is a whole number in this range."""

    lowest: int
    highest: int

    @classmethod
    def over(cls, tasks: Sequence[Task]) -> "Bisection | None":
        """From the tasks' least answer to their greatest, if a bare whole number answers each."""
        golds = []
        for task in tasks:
            gold = whole(task.gold or "")
            if gold is None or task.grade or task.reader(str(gold)) != task.gold:
                return None
            golds.append(gold)
        return cls(min(golds), max(golds))

    async def __call__(self, search: Search) -> None:
        low, high = self.lowest, self.highest
        while low <= high:
            guess = (low + high) // 2
            verdict = await search.verify(search.offer(str(guess)))
            hints = from_feedback(verdict.feedback, str(guess))
            bounds = [hint for hint in hints if isinstance(hint, Range)]
            if any(b.low is not None and Fraction(b.low) >= guess for b in bounds):
                low = guess + 1
            elif any(b.high is not None and Fraction(b.high) <= guess for b in bounds):
                high = guess - 1
            else:
                return
