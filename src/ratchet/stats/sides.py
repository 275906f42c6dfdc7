"""The two sides of a comparison: their scores, and the range that those can take."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ratchet.display.browser import Searches
from ratchet.display.result import Tables
from ratchet.display.tables import Format, money_columns, table
from ratchet.rounding import DECIMALS
from ratchet.stats.intervals import Array

# The two sides of a comparison: their scores, and what else its page can say of them.

Scores = Mapping[str, float]
"""Each task's score, averaged over its seeds."""
SPENT = ["verifier_calls", "generations", "prompt_tokens", "reply_tokens", "reasoning_tokens"]


@dataclass(frozen=True)
class Side:
    """Bare scores. An arm of a run has more to say, and works it out only when asked."""

    scores: Scores
    source: str = ""
    """The file that it came from."""
    ungraded: int = 0
    """Rows with no verdict."""

    def on(self, tasks: Sequence[str]) -> Self:
        return replace(self, scores={task: self.scores[task] for task in tasks})

    @property
    def unknown(self) -> int:
        """How many of its outcomes were not observed, or could not be graded."""
        return self.ungraded

    def assuming(self, score: float, tasks: Iterable[str]) -> Self:
        """Return its scores on these tasks, had each unknown outcome been this one."""
        return replace(self, scores={task: self.scores.get(task, score) for task in tasks})

    def arms_beside(self) -> Sequence[str]:
        """Return the names of all the arms in the run that this side is from."""
        return ()

    def about(self) -> str:
        return self.source

    def warning(self) -> str | None:
        if not self.ungraded:
            return None
        return f"{self.ungraded} rows of {self.source} have no verdict, and are left out"

    def notes(self) -> list[str]:
        return []

    def settings(self) -> dict[str, Any]:
        return {}

    def setup(self) -> dict[str, Any]:
        return {"source": self.source or None, "ungraded": self.ungraded, **self.settings()}

    def displaced(self) -> Scores:
        """Where tasks share a budget, what each one's calls would have solved among the others."""
        return {}

    def costs(self) -> dict[str, Any]:
        """Its `rate`, and what it spent for a task."""
        return {}

    def searches(self) -> Searches | None:
        return None


def cost_tables(sides: Sequence[tuple[str, Side]]) -> Tables:
    costs = pd.DataFrame({"arm": name, **spent} for name, side in sides if (spent := side.costs()))
    columns: dict[str, Format] = {"arm": "{arm}", "solved": "{rate:.1%}"}
    columns |= {name.replace("_", " "): f"{{{name}:.1f}}" for name in SPENT}
    columns |= money_columns(costs)
    (name_a, a), (name_b, b) = ((name, side.settings()) for name, side in sides)
    differing = [name for name in a | b if a and b and a.get(name) != b.get(name)]
    rows = [(name, str(a.get(name, "–")), str(b.get(name, "–"))) for name in differing]
    settings = pd.DataFrame(rows, columns=["setting", "A", "B"])
    return {
        "costs": table(
            costs, "What each solved, and what it cost", columns, note="Means for a task."
        ),
        "settings": table(
            settings, "Settings that differ", {"setting": "{setting}", name_a: "{A}", name_b: "{B}"}
        ),
    }


def searches_of(sides: Sequence[tuple[str, Side]]) -> list[Searches]:
    """Both sides' in one browser, under the names that the comparison gives them."""
    found = [(name, shown) for name, side in sides if (shown := side.searches())]
    graded = [search._replace(arm=name) for name, shown in found for search in shown.graded]
    return [found[0][1]._replace(graded=graded, first=())] if found else []


# The range that scores can take. In shares of it, a comparison has no units.


class Scale(NamedTuple):
    lowest: float
    highest: float

    @classmethod
    def of(cls, scores: Array) -> "Scale":
        """For scores in unknown units. If all are the same, it reaches from there to zero."""
        rough = cls(float(scores.min()), float(scores.max()))
        lowest, highest = map(rough.steady, rough)
        if highest - lowest > rough._noise:
            return cls(lowest, highest)
        return cls(min(lowest, 0.0), max(highest, 0.0)) if lowest else RATES

    @property
    def span(self) -> float:
        return self.highest - self.lowest

    @property
    def _places(self) -> int:
        largest = max(abs(self.lowest), abs(self.highest)) or 1.0
        return DECIMALS - round(math.log10(largest))

    @property
    def _noise(self) -> float:
        """Scores no further apart than this differ by rounding alone."""
        return 2 * 10.0**-self._places

    def steady(self, value: float) -> float:
        """Without its last bits, however large or small the unit is. Never -0.0."""
        return round(float(value), self._places) + 0.0

    def shares(self, scores: Array) -> Array:
        """From 0 at the lowest to 1 at the highest, and exactly those at the two ends."""
        is_highest = self.shares_apart(scores, self.highest) == 0
        return np.where(is_highest, 1.0, self.shares_apart(scores, self.lowest))

    def shares_apart(self, a: Array, b: Array | float) -> Array:
        return np.where(np.abs(a - b) > self._noise, (a - b) / self.span, 0.0)


RATES = Scale(0.0, 1.0)
