"""The one paired comparison, and the one verdict rule, for welcome and unwelcome results."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ratchet import display
from ratchet.display.browser import Searches
from ratchet.display.result import Chart, Charts, Result, Tables, records
from ratchet.display.tables import Format, counted, fill, listed, points, table
from ratchet.errors import InputError
from ratchet.rounding import steady
from ratchet.stats import intervals, paired
from ratchet.stats.sides import RATES, Scale, Scores, Side, cost_tables, searches_of

SUPPORTED, REFUTED, INCONCLUSIVE = "SUPPORTED", "REFUTED", "INCONCLUSIVE"
SMALLEST_EFFECT = 0.02
C = TypeVar("C", bound="Comparison")
FLOOR, CEILING = 0.10, 0.90

ANSWERS = {
    SUPPORTED: "yes",
    REFUTED: "no",
    INCONCLUSIVE: "not settled",
    "floor": "these tasks are too hard to tell",
    "ceiling": "these tasks are too easy to tell",
    "void": "no fair comparison was made",
    "unobserved": "too many searches were lost to tell",
}
"""In plain words, for each verdict and for some of the doubts."""


def answer(verdict: str, doubt: str = "") -> str:
    """How a headline begins."""
    return f"{ANSWERS.get(doubt, ANSWERS[verdict]).capitalize()} ({verdict})"


def has_room(baseline: float) -> bool:
    """Whether a baseline's rate is clear of both the floor and the ceiling."""
    return FLOOR < steady(baseline) < CEILING


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """A − B over the same tasks: `delta`, its 95% interval from `low` to `high`, and a `verdict`.

    `gained` and `lost` are the tasks that flipped. Every way to compare two things gives one.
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
    sides: tuple[Side, Side] = field(compare=False)
    smallest: float = SMALLEST_EFFECT
    rates: bool = True
    """Whether the scores lie between 0 and 1, so that differences are written in points."""
    void: str | None = None
    """Why the arms' budgets allow no verdict, if they do not."""
    scale: tuple[float, float] = RATES
    """The lowest and the highest score, to which the floor and the ceiling refer."""
    extremes: tuple["Comparison", ...] = field(default=(), compare=False)
    """The same, had every unknown outcome gone against A, and had every one gone for it."""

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
        """Why it is INCONCLUSIVE, if it is: void, unobserved, floor, ceiling or unresolved."""
        return self._judge()[1]

    @property
    def reason(self) -> str:
        _, doubt, said = self._judge()
        return f"{doubt}: {said}" if doubt else said

    @property
    def effect(self) -> str:
        if not self.rates:
            return f"{self.delta:+.3g} (95% interval {self.low:+.3g} to {self.high:+.3g})"
        delta, low, high = (fill("{:+.1f}", 100 * x) for x in (self.delta, self.low, self.high))
        return f"{delta} points (95% interval {low} to {high})"

    def _judge(self) -> tuple[str, str, str]:
        """Return the verdict, any doubt, and the reason."""
        found = f"{self.a} − {self.b} is {self.effect} over {self.tasks} tasks"
        if self.void:
            return INCONCLUSIVE, "void", f"{self.void}; {found}"
        judged = self._by_interval(found)
        if any(extreme.verdict != judged[0] for extreme in self.extremes):
            lost = " and ".join(f"{s.unknown:,} of {name}" for name, s in self._named if s.unknown)
            said = (
                f"searches that were not observed or not graded ({lost}) could change the verdict, "
                "so run again from the store, which draws only what failed"
            )
            return INCONCLUSIVE, "unobserved", f"{said}; {found}"
        return judged

    def _by_interval(self, found: str) -> tuple[str, str, str]:
        if self.above:
            return SUPPORTED, "", f"{found}, above zero"
        if self.below:
            return REFUTED, "", f"{found}, below zero"
        spans_zero = self.low <= 0 <= self.high
        edges = (each._edge() for each in (self, *self.extremes))
        if spans_zero and (edge := next(filter(None, edges), None)):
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

    @property
    def question(self) -> str:
        return f"Does “{self.a}” beat “{self.b}”?"

    @property
    def contrast(self) -> str:
        scores = "solves {0.mean_a:.1%} against {0.mean_b:.1%}"
        if not self.rates:
            scores = "scores {0.mean_a:.3g} against {0.mean_b:.3g}"
        return f"“{self.a}” {fill(scores, self)} for “{self.b}”, a difference of {self.effect}"

    @property
    def headline(self) -> str:
        tasks = counted(self.tasks, "task")
        return f"{answer(self.verdict, self.doubt)}: on {tasks}, {self.contrast}."

    @property
    def notes(self) -> list[str]:
        why = [] if self.verdict == SUPPORTED else [f"Why: {self.reason}."]
        bills = dict.fromkeys(note for side in self.sides for note in side.notes())
        return [*why, f"Null hypothesis: {self.null}.", *bills]

    @property
    def warning(self) -> str | None:
        return "; ".join(dict.fromkeys(filter(None, (s.warning() for s in self.sides)))) or None

    @property
    def key(self) -> dict[str, str]:
        # The runs' other arms are listed with no text, so that each arm keeps its colour.
        others = dict.fromkeys((arm for side in self.sides for arm in side.arms_beside()), "")
        return others | {name: side.about() for name, side in self._named}

    @cached_property
    def setup(self) -> dict[str, Any]:  # type: ignore[override]
        return {label: side.setup() for label, side in zip("AB", self.sides, strict=True)}

    @property
    def _measured_on(self) -> str:
        models = dict.fromkeys(filter(None, (side.settings().get("model") for side in self.sides)))
        return f"Measured on {listed(list(models))}." if models else ""

    @property
    def _named(self) -> list[tuple[str, Side]]:
        return list(zip((self.a, self.b), self.sides, strict=True))

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each `task`, with the scores `A` and `B`, and whether it `flipped`."""
        a, b = (side.scores for side in self.sides)
        flipped = {*self.gained, *self.lost}
        rows = [(task, a[task], b[task], task in flipped) for task in a]
        return pd.DataFrame(rows, columns=["task", "A", "B", "flipped"])

    @property
    def flips(self) -> pd.DataFrame:
        """The rows of `frame` that A gained, and then those that it lost."""
        return (
            self.frame.set_index("task").loc[[*self.gained, *self.lost], ["A", "B"]].reset_index()
        )

    @property
    def tables(self) -> Tables:
        form = ".0%" if self.rates else ".3g"
        a, b = self.a, self.b
        if (a, b) != ("A", "B"):
            a, b = f"A: {a}", f"B: {b}"
        scores = {"task": "{task}", a: f"{{A:{form}}}", b: f"{{B:{form}}}"}
        return {
            "comparisons": comparison_table([self], "The comparison"),
            **cost_tables(self._named),
            "flips": table(self.flips, "Flipped tasks", scores),
        }

    @property
    def charts(self) -> Charts:
        return {"difference": differences([self], self.key)}

    @property
    def searches(self) -> list[Searches]:
        return searches_of(self._named)

    @property
    def figures(self) -> dict[str, Any]:
        """Its numbers and its verdict, as plain values."""
        names = [each.name for each in fields(self) if each.compare]
        names += ["verdict", "doubt", "reason", "null", "tasks_needed"]
        return {name: getattr(self, name) for name in names}

    def to_dict(self) -> dict[str, Any]:
        costs = records(cost_tables(self._named)["costs"])
        return self.figures | {"costs": costs, "warning": self.warning, "setup": self.setup}


def comparison_table(
    comparisons: Sequence[Comparison], title: str, adjusted: str = ""
) -> pd.DataFrame:
    """`adjusted` says which rows have Holm's adjustment."""
    frame = pd.DataFrame(
        c.figures | {"up": len(c.gained), "down": len(c.lost)} for c in comparisons
    )
    if frame.empty:
        return frame
    gap: dict[str, Format] = {"score (95% interval)": "{delta:+.3g} ({low:+.3g} to {high:+.3g})"}
    if frame["rates"].all():
        gap = {"points (95% interval)": lambda row: points(row["delta"], row["low"], row["high"])}
    columns: dict[str, Format] = {
        "comparison": "{a} − {b}",
        **gap,
        "verdict": lambda row: row["verdict"] + (f" ({row['doubt']})" if row["doubt"] else ""),
        "p": lambda row: "<0.001" if row["p_adjusted"] < 0.001 else fill("{p_adjusted:.3f}", **row),
        "tasks up": "{up}",
        "down": "{down}",
    }
    holm = f", with Holm's adjustment on {adjusted}" if adjusted else ""
    note = (
        "p is the chance of so large a difference by luck alone. Tasks up and down are those on "
        f"which the first arm did better, and worse. Method: {comparisons[0].method}{holm}."
    )
    return table(frame, title, columns, note=note)


def differences(comparisons: Sequence[Comparison], arms: Iterable[str]) -> Chart:
    rows = [(f"{c.a} − {c.b}", c.a, c.delta, c.low, c.high) for c in comparisons]
    frame = pd.DataFrame(rows, columns=["name", "arm", "estimate", "low", "high"])
    caption = "Differences on the same tasks, with 95% intervals."
    if all(c.rates for c in comparisons):
        return display.charts.intervals(frame, "difference in solve rate (points)", caption, arms)
    return display.charts.intervals(frame, "difference in score", caption, arms, scale=1)


def compare(
    first: Scores | Side,
    second: Scores | Side,
    names: tuple[str, str] = ("A", "B"),
    smallest: float | None = None,
    scale: Scale | None = RATES,
) -> Comparison:
    """Everything is worked out in shares of the `scale`, so that no verdict depends on units.

    With no scale, it is the range of the scores. `smallest` is in the scores' own units, and by
    default 2% of the scale.
    """
    side_a, side_b = (side if isinstance(side, Side) else Side(side) for side in (first, second))
    a, b = side_a.scores, side_b.scores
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
    if np.isin([x, y], (0, 1)).all():
        found = paired.of_outcomes(x, y)
    else:
        found = paired.of_differences(differences)
    of_a, of_b = side_a.displaced(), side_b.displaced()
    if of_a or of_b:
        displaced = np.array([of_a.get(task, 0) - of_b.get(task, 0) for task in a])
        found = paired.sharing_a_budget(found, differences, displaced)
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
        sides=(side_a, side_b),
        smallest=smallest or scale.steady(SMALLEST_EFFECT * scale.span),
        rates=scale.lowest >= 0 and scale.highest <= 1,
        scale=scale,
    )


def graded_in_both(a: Side, b: Side) -> tuple[Side, Side]:
    """A task that could not be graded on one side is left out of both."""
    if not (tasks := [task for task in a.scores if task in b.scores]):
        raise InputError("no task could be graded on both sides; give gold answers or a verifier")
    return a.on(tasks), b.on(tasks)


def allowing_for_unknown(judge: Callable[[Side, Side], C], a: Side, b: Side) -> C:
    """Compare two sides, with an interval that holds however unknown outcomes would have gone.

    A task that neither side could grade is no part of the comparison.
    """
    found = judge(*graded_in_both(a, b))
    if not (a.unknown or b.unknown):
        return found
    tasks = [*{**a.scores, **b.scores}]
    extremes = tuple(judge(a.assuming(x, tasks), b.assuming(1 - x, tasks)) for x in (0, 1))
    cases = found, *extremes
    low, high, p = min(c.low for c in cases), max(c.high for c in cases), max(c.p for c in cases)
    return replace(found, low=low, high=high, p=p, p_adjusted=p, extremes=extremes)


def adjusted(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """The same comparisons, judged as one family by Holm's method."""
    p_values = intervals.holm([comparison.p for comparison in comparisons])
    return [replace(c, p_adjusted=p) for c, p in zip(comparisons, p_values, strict=True)]
