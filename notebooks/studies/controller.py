"""A part that sets each round of a search from the search's state. Its rules are not fitted."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import ratchet as rt


class Situation(NamedTuple):
    """Each runs from 0 to 1. The defaults are the neutral state."""

    uncertainty: float = 0.5
    distrust: float = 0.0
    pressure: float = 0.0
    stakes: float = 0.5
    violations: float = 0.0
    agreement: float = 0.5


class Setting(NamedTuple):
    temperature: float
    threshold: int
    """How many times an answer must be drawn before it is worth a verifier call."""
    allowance: int
    """Verifier calls a round."""
    draws: int
    turns: int
    """Earlier turns to retrieve, where there is a memory."""


LEAST, MOST = Setting(0.3, 1, 1, 1, 2), Setting(1.2, 3, 3, 6, 10)


@dataclass(frozen=True)
class Controller:
    """Call it with a `Situation` for a `Setting`, or give `parts=[controller.steer]`.

    A `fixed` controller keeps to one setting.
    """

    stakes: float = 0.5
    fixed: Setting | None = None

    def __call__(self, s: Situation) -> Setting:
        levels = (
            # Heat escapes a mode; doubt and a near deadline call for the likelier answers.
            0.45
            + 0.5 * s.violations
            + 0.3 * (s.agreement - 0.5)
            - 0.2 * s.pressure
            - 0.2 * (s.uncertainty - 0.5),
            # Scarce or untrustworthy calls go only to answers that recur.
            0.7 * s.pressure * s.uncertainty + 0.5 * s.distrust + 0.2 * s.uncertainty,
            s.stakes - 0.5 * s.pressure - 0.3 * s.distrust,
            0.5 * s.uncertainty + 0.3 * s.stakes + 0.3 * s.violations - 0.3 * s.agreement,
            0.5 * s.uncertainty + 0.5 * s.stakes - 0.3 * s.pressure,
        )
        heat, *counts = (
            a + (b - a) * min(1, max(0, x)) for a, b, x in zip(LEAST, MOST, levels, strict=True)
        )
        return self.fixed or Setting(round(heat, 1), *map(round, counts))

    def steer(self, search: rt.Search) -> None:
        """Set each round, and hold back what is too rare or over its allowance."""
        setting, calls_before = self(Situation()), 0

        async def decide() -> None:
            nonlocal setting, calls_before
            situation = _situation(search, self.stakes)
            setting, calls_before = self(situation), search.calls
            search.temperature, search.branches = setting.temperature, setting.draws
            search.record((situation._asdict(), setting._asdict()))

        def hold(candidate: Any) -> str | None:
            so_far = search.events[: candidate.place + 1]
            rare = sum(event.answer == candidate.answer for event in so_far) < setting.threshold
            return "unchecked" if rare or search.calls - calls_before >= setting.allowance else None

        search.before_round.append(decide)
        search.before_verify.append(hold)


def distance(a: Setting, b: Setting) -> float:
    """The L1 distance with each setting scaled to its range, over the number of settings."""
    return sum(
        abs(x - y) / (high - low) for x, y, low, high in zip(a, b, LEAST, MOST, strict=True)
    ) / len(a)


def _situation(search: rt.Search, stakes: float) -> Situation:
    answers = Counter(event.answer for event in search.events if event.answer is not None)
    outcomes = Counter(event.outcome for event in search.events)
    drawn, pressure = answers.total(), search.calls / search.budget.calls
    if drawn < 2:
        return Situation(pressure=pressure, stakes=stakes)
    return Situation(
        uncertainty=len(answers) / drawn,
        distrust=outcomes["undecided"] / (search.calls or 1),
        pressure=pressure,
        stakes=stakes,
        violations=(outcomes["rejected"] + outcomes["screened"]) / drawn,
        agreement=max(answers.values()) / drawn,
    )
