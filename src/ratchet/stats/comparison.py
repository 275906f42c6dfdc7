"""The one paired comparison, and the one verdict rule, for welcome and unwelcome results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from html import escape
from statistics import fmean
from typing import Any

import numpy as np

from ratchet.errors import InputError
from ratchet.stats import intervals, paired
from ratchet.stats.intervals import steady
from ratchet.stats.scale import RATES, Scale

SUPPORTED, REFUTED, INCONCLUSIVE = "SUPPORTED", "REFUTED", "INCONCLUSIVE"
SMALLEST_EFFECT = 0.02
FLOOR, CEILING = 0.10, 0.90

Scores = Mapping[str, float]
"""Each task's score, averaged over its seeds."""


def has_room(baseline: float) -> bool:
    """Whether a baseline's rate is clear of both the floor and the ceiling."""
    return FLOOR < steady(baseline) < CEILING


@dataclass(frozen=True, repr=False)
class Comparison:
    """A − B over the same tasks: `delta`, its 95% interval from `low` to `high`, and a `verdict`.

    `gained` and `lost` are the tasks that flipped.
    """

    a: str
    b: str
    tasks: int
    mean_a: float
    mean_b: float
    delta: float
    low: float
    high: float
    p: float
    p_adjusted: float
    method: str
    gained: tuple[str, ...]
    lost: tuple[str, ...]
    variance: float
    smallest: float = SMALLEST_EFFECT
    rates: bool = True
    """Whether the scores lie between 0 and 1, so that differences are written in points."""
    void: str | None = None
    """Why the arms' budgets allow no verdict, if they do not."""
    scale: tuple[float, float] = RATES
    """The lowest and the highest score, to which the floor and the ceiling refer."""

    @property
    def null(self) -> str:
        return f"{self.a} does no better than {self.b} on the same tasks"

    @property
    def above(self) -> bool:
        """The interval lies above zero, and stays there once other comparisons are allowed for."""
        return self.low > 0 and self._survives

    @property
    def below(self) -> bool:
        return self.high < 0 and self._survives

    @property
    def _survives(self) -> bool:
        return self.p_adjusted == self.p or self.p_adjusted < intervals.ALPHA

    @property
    def matches(self) -> bool:
        """The whole interval lies within the smallest useful effect, either way."""
        return -self.smallest < self.low and self.high < self.smallest

    @property
    def tasks_needed(self) -> int:
        """To resolve the observed effect, or the smallest useful one if that is larger."""
        effect = max(abs(self.delta), self.smallest)
        spread = max(self.variance, self.tasks * ((self.high - self.low) / 2 / intervals.Z) ** 2)
        return max(self.tasks + 1, intervals.tasks_needed(effect, spread))

    @property
    def verdict(self) -> str:
        return self._judge()[0]

    @property
    def doubt(self) -> str:
        """Why the verdict is INCONCLUSIVE: void, floor, ceiling or unresolved. Otherwise empty."""
        return self._judge()[1]

    @property
    def reason(self) -> str:
        _, doubt, said = self._judge()
        return f"{doubt}: {said}" if doubt else said

    @property
    def effect(self) -> str:
        if not self.rates:
            return f"{self.delta:+.3g} (95% interval {self.low:+.3g} to {self.high:+.3g})"
        delta, low, high = (f"{100 * x:+z.1f}" for x in (self.delta, self.low, self.high))
        return f"{delta} points (95% interval {low} to {high})"

    def _judge(self) -> tuple[str, str, str]:
        found = f"{self.a} − {self.b} is {self.effect} over {self.tasks} tasks"
        if self.void:
            return INCONCLUSIVE, "void", f"{self.void}; {found}"
        if self.above:
            return SUPPORTED, "", f"{found}, above zero"
        if self.below:
            return REFUTED, "", f"{found}, below zero"
        spans_zero = self.low <= 0 <= self.high
        if spans_zero and (edge := self._edge()):
            return INCONCLUSIVE, edge[0], f"{edge[1]}; {found}"
        if self.low <= 0 and self.high < self.smallest:
            useful = f"{100 * self.smallest:.3g} points" if self.rates else f"{self.smallest:.3g}"
            return REFUTED, "", f"{found}, which rules out the smallest useful gain of {useful}"
        why = "which spans zero" if spans_zero else "but not after Holm's adjustment"
        advice = f"about {self.tasks_needed:,} tasks would settle it"
        return INCONCLUSIVE, "unresolved", f"{found}, {why}; {advice}"

    def _edge(self) -> tuple[str, str] | None:
        """The floor or the ceiling, if the baseline is at one, and what to do about it."""
        lowest, highest = self.scale
        share = (self.mean_b - lowest) / (highest - lowest)
        if has_room(share):
            return None
        edge, cure = ("floor", "easier") if share < 0.5 else ("ceiling", "harder")
        if self.scale == RATES:
            return edge, f"{self.b} solves {self.mean_b:.0%}, so use {cure} tasks"
        scores = f"{self.mean_b:.3g} on a scale from {lowest:.3g} to {highest:.3g}"
        return edge, f"{self.b} scores {scores}, so use {cure} tasks"

    def __repr__(self) -> str:
        return f"<Comparison {self.verdict}: {self.reason}>"

    def _repr_html_(self) -> str:
        said = escape(f"{self.verdict}: {self.reason}. Null hypothesis: {self.null}.")
        finding = f'<p class="finding {self.verdict.lower()}">{said}</p>'
        return f'<div class="mathjax_ignore">{finding}</div>'

    def to_dict(self) -> dict[str, Any]:
        derived = ("verdict", "reason", "null", "tasks_needed")
        return asdict(self) | {name: getattr(self, name) for name in derived}


def compare(
    a: Scores,
    b: Scores,
    names: tuple[str, str] = ("A", "B"),
    smallest: float | None = None,
    bootstrap: bool = False,
    scale: Scale | None = RATES,
) -> Comparison:
    """Everything is worked out in shares of the `scale`, so that no verdict depends on units.

    With no scale, it is the range of the scores. `smallest` is in the scores' own units, and by
    default 2% of the scale.
    """
    if not a or a.keys() != b.keys():
        odd = sorted(map(str, a.keys() ^ b.keys()))
        raise InputError(
            f"a paired comparison needs the same tasks in both arms; unpaired: {odd[:5]}"
        )
    if smallest is not None and not 0 < smallest < math.inf:
        raise InputError(f"the smallest useful effect must be above 0, not {smallest}")
    scores = np.array([(a[task], b[task]) for task in a], float).T
    if not np.isfinite(scores).all():
        raise InputError("every score must be a finite number")
    scale = scale or Scale.of(scores)
    x, y = scale.shares(scores)
    differences = scale.shares_apart(*scores)
    if not bootstrap and np.isin([x, y], (0, 1)).all():
        found = paired.of_outcomes(x, y)
    else:
        found = paired.of_differences(differences)
    delta, low, high = (scale.steady(share * scale.span) for share in found.estimate)
    variance = steady(np.sort(differences).var(ddof=1)) if len(x) > 1 else 0.0
    return Comparison(
        *names,
        tasks=len(x),
        mean_a=scale.steady(fmean(scores[0])),
        mean_b=scale.steady(fmean(scores[1])),
        delta=delta,
        low=low,
        high=high,
        p=found.p,
        p_adjusted=found.p,
        method=found.method,
        gained=tuple(task for task, d in zip(a, differences, strict=True) if d > 0),
        lost=tuple(task for task, d in zip(a, differences, strict=True) if d < 0),
        variance=variance * scale.span**2,
        smallest=smallest or scale.steady(SMALLEST_EFFECT * scale.span),
        rates=scale.lowest >= 0 and scale.highest <= 1,
        scale=scale,
    )


def graded_in_both(a: Scores, b: Scores) -> tuple[Scores, Scores]:
    """A task that could not be graded on one side is left out of both."""
    if not (tasks := [task for task in a if task in b]):
        raise InputError("no task could be graded on both sides; give gold answers or a verifier")
    return {task: a[task] for task in tasks}, {task: b[task] for task in tasks}


def at_equal_calls(found: Comparison, calls_a: int, calls_b: int) -> Comparison:
    """The comparison, made void if its arms had unequal budgets."""
    if calls_a == calls_b:
        return found
    said = f"{found.a} may make {calls_a} verifier calls, and {found.b} {calls_b}"
    return replace(found, void=said)


def adjusted(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """The same comparisons, judged as one family by Holm's method."""
    p_values = intervals.holm([comparison.p for comparison in comparisons])
    return [replace(c, p_adjusted=p) for c, p in zip(comparisons, p_values, strict=True)]
