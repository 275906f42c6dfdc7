"""Exclusion never does worse than i.i.d. under a sound verifier: the arithmetic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ratchet import display
from ratchet.display.result import Charts, Result, Tables, records
from ratchet.display.tables import fill, table
from ratchet.errors import InputError, require_positive
from ratchet.stats import theory

CORRECT = (0.001, 0.01, 0.03, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
SIZES = (1, 2, 3, 5, 8, 15, 40, 100)
TOLERANCE = 1e-9
MAX_CALLS, MAX_SWEPT_CALLS = 1000, 100
TAILS = {
    "0.10, 0.05 and ten of 0.01": [0.10, 0.05, *[0.01] * 10],
    "ten of 0.025": [0.025] * 10,
    "250 of 0.001": [0.001] * 250,
}
MODE, RIGHT = 0.70, 0.05
COLUMNS = {
    "iid": "{iid:.6f}",
    "exclusion": "{exclusion:.6f}",
    "calls, iid": "{iid_generations:.2f}",
    "calls, exclusion": "{exclusion_calls:.2f}",
    "generations, rejection": "{rejection_generations:.2f}",
}


def _shapes(size: int, stream: np.random.Generator) -> Iterator[tuple[str, theory.Array]]:
    ranks = np.arange(1.0, size + 1)
    yield "uniform", np.ones(size)
    yield "geometric", 0.6**ranks
    yield "Zipf", 1 / ranks
    yield "one mode", np.where(ranks == 1, 4.0 * size, 1.0)
    yield "random, flat", stream.dirichlet(np.full(size, 2.0))
    yield "random, spiky", stream.dirichlet(np.full(size, 0.3)) + 1e-12


@dataclass(frozen=True, repr=False)
class Case(Result):
    """One distribution."""

    curves: pd.DataFrame
    setup: dict[str, Any]

    question = "What does exclusion give on this distribution?"

    @property
    def frame(self) -> pd.DataFrame:
        return self.curves

    @property
    def headline(self) -> str:
        return fill(
            "In {calls:.0f} verifier calls, exclusion finds the right answer {exclusion:.1%} of "
            "the time, against {iid:.1%} for iid.",
            **self.to_dict(),
        )

    @property
    def tables(self) -> Tables:
        return {"budgets": table(self.curves, "At each budget", {"budget": "{calls}", **COLUMNS})}

    @property
    def charts(self) -> Charts:
        frame = self.curves.melt(["calls"], ["iid", "exclusion"], "arm", "rate")
        titles = {"calls": "verifier calls", "rate": "chance of success"}
        return {
            "success": display.charts.lines(frame, titles, "Exact success against verifier calls.")
        }

    def to_dict(self) -> dict[str, Any]:
        return records(self.curves)[-1]


def _curves(correct: float, wrong: Sequence[float], calls: int, tail: float = 0.0) -> pd.DataFrame:
    plain, excluded = theory.iid(correct, calls), theory.exclusion(correct, wrong, calls, tail)
    return pd.DataFrame(
        {
            "calls": range(1, calls + 1),
            "iid": plain.rate,
            "exclusion": excluded.rate.clip(max=1),
            "iid_generations": plain.generations,
            "rejection_generations": excluded.generations,
            "exclusion_calls": excluded.verifier_calls,
        }
    )


@dataclass(frozen=True, repr=False)
class Theorem(Result):
    """Exact rates on many constructed distributions."""

    setup: dict[str, Any]

    question = "Can excluding refuted answers ever do worse than best-of-N?"

    @property
    def calls(self) -> int:
        return int(self.setup["calls"])

    @property
    def budgets(self) -> list[int]:
        """The calls asked for, twice as many, and the powers of two below that."""
        powers = (2**n for n in range((2 * self.calls).bit_length()))
        return sorted({*powers, self.calls, 2 * self.calls})

    @cached_property
    def frame(self) -> pd.DataFrame:
        """Each constructed distribution at each budget."""
        stream, most, rows = np.random.default_rng(self.setup["seed"]), max(self.budgets), []
        for correct, size in product(CORRECT, SIZES):
            shapes = list(_shapes(size, stream))
            for shape, weights in shapes if size > 1 else shapes[:1]:  # one answer has one shape
                shares = weights / weights.sum()
                plain = theory.iid(correct, most).rate
                excluded = theory.exclusion(correct, list(shares * (1 - correct)), most).rate
                about = (shape, correct, size, float(shares @ shares))
                rows += [(*about, n, plain[n - 1], excluded[n - 1]) for n in self.budgets]
        columns = ["shape", "correct", "wrong_answers", "peakedness", "calls", "iid", "exclusion"]
        frame = pd.DataFrame(rows, columns=columns)
        return frame.assign(gain=frame["exclusion"] - frame["iid"])

    @property
    def distributions(self) -> int:
        return len(self.frame) // len(self.budgets)

    @property
    def counterexamples(self) -> int:
        return int((self.frame["gain"] < -TOLERANCE).sum())

    @property
    def example(self) -> pd.DataFrame:
        """One right answer and one wrong mode, with three ways to spread the rest."""
        frames = [
            _curves(RIGHT, [MODE, *tail], self.calls).assign(tail=name)
            for name, tail in TAILS.items()
        ]
        return pd.concat(frames, ignore_index=True)

    @property
    def headline(self) -> str:
        swept = f"{self.distributions} distributions of answers"
        if self.counterexamples:
            return f"Yes: there are {self.counterexamples} counterexamples in {swept}."
        return fill(
            "No, if the verifier is never wrong: on {}, at up to {} calls, it never solves fewer "
            "tasks, and it gains up to {:.1f} percentage points.",
            swept,
            max(self.budgets),
            100 * self.frame["gain"].max(),
        )

    @property
    def tables(self) -> Tables:
        gains = 100 * self.frame.groupby("calls")["gain"].agg(["min", "median", "max"])
        spread = {"least": "{min:.2f}", "median": "{median:.2f}", "greatest": "{max:.2f}"}
        at_budget = self.example.query(f"calls == {self.calls}")
        note = f"The right answer has mass {RIGHT:g}, and one wrong answer {MODE:g}."
        return {
            "gains": table(
                gains.reset_index(),
                "The gain of exclusion, in points",
                {"calls": "{calls}", **spread},
            ),
            "example": table(
                at_budget,
                "A worked example",
                {"the rest of the mass": "{tail}", **COLUMNS},
                note=note,
            ),
        }

    @property
    def charts(self) -> Charts:
        swept = self.frame.query(f"calls == {self.calls}").rename(columns={"shape": "kind"})
        titles = {"iid": "success of iid", "exclusion": "success of exclusion"}
        caption = (
            f"Exact success in {self.calls} calls, a point for each distribution, marked by how "
            "its wrong answers are spread. A point below the dashed line would be a counterexample."
        )
        return {"sweep": display.charts.against_equal(swept, titles, caption)}

    def to_dict(self) -> dict[str, Any]:
        return {
            "distributions": self.distributions,
            "counterexamples": self.counterexamples,
            "budgets": self.budgets,
            "example": records(self.example.query(f"calls == {self.calls}")),
        }


def theorem(
    correct: float | None = None,
    wrong: Sequence[float] = (),
    *,
    calls: int = 8,
    seed: int = 0,
) -> Theorem | Case:
    """The sweep, or one distribution. Mass that is not listed is wrong, and never repeats.

    The sweep goes up to twice `calls`, and its worked example has `calls` itself.
    """
    require_positive(calls=calls)
    if correct is None:
        if wrong:
            raise InputError("give the correct mass too (--correct)")
        if calls > MAX_SWEPT_CALLS:
            raise InputError(f"the sweep takes at most {MAX_SWEPT_CALLS} calls, not {calls}")
        return Theorem({"calls": calls, "seed": seed})
    rest = 1 - correct - sum(wrong)
    if not all(mass >= 0 for mass in (correct, *wrong, rest + TOLERANCE)):
        raise InputError(
            f"masses must be 0 or more and sum to at most 1; these sum to {1 - rest:g}"
        )
    if calls > MAX_CALLS:
        raise InputError(f"calls must be at most {MAX_CALLS}, not {calls}")
    tail = rest if rest > TOLERANCE else 0.0
    setup = {"correct": correct, "wrong": list(wrong), "unlisted": tail}
    return Case(_curves(correct, wrong, calls, tail), setup)
