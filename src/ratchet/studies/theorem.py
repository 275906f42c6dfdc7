"""Exclusion never does worse than i.i.d. under a sound verifier: the arithmetic, and its limits."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ratchet.errors import InputError, require_positive
from ratchet.experiment.arm import Arm
from ratchet.experiment.loop import run
from ratchet.experiment.result import Result, records
from ratchet.models.table import TableModel
from ratchet.policies import iid, prompt, rejection, tree
from ratchet.stats import theory
from ratchet.stats.intervals import steady, wilson
from ratchet.tasks.task import Task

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
LIMITS_CALLS = 6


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

    @property
    def frame(self) -> pd.DataFrame:
        return self.curves

    @property
    def headline(self) -> str:
        calls, plain, excluded = self.curves[["calls", "iid", "exclusion"]].iloc[-1]
        return f"In {calls:.0f} calls, iid solves {plain:.6f} and exclusion {excluded:.6f}."

    def to_dict(self) -> dict[str, Any]:
        return records(self.curves)[-1]


def _curves(correct: float, wrong: Sequence[float], calls: int, dust: float = 0.0) -> pd.DataFrame:
    plain, excluded = theory.iid(correct, calls), theory.exclusion(correct, wrong, calls, dust)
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
    setup: dict[str, Any]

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

    def _simulate(self, table: dict[str, float], arm: Arm, flips: float = 0) -> list[float]:
        """The solve rate with its interval, the generations, and the rate of wrong accepts.

        The verifier always accepts "fool", and refutes what it would accept at the rate `flips`.
        """
        seed, n = self.setup["seed"], self.setup["searches"]
        luck = random.Random(seed)

        def verify(reply: str) -> bool:
            return luck.random() >= flips and reply in ("right", "fool")

        task = Task("?", answer="right")
        checked = [replace(arm, verify=verify)]
        frame = run(TableModel(table), task, checked, seeds=n, seed=seed * n).frame
        solved = wilson(int(frame["solved"].sum()), n)
        return [*solved, frame["generations"].mean(), frame["false_accepts"].mean()]

    @cached_property
    def agreement(self) -> pd.DataFrame:
        """The real search loop on a table model, beside the arithmetic."""
        wrong = [MODE, *next(iter(TAILS.values()))]
        table = {"right": RIGHT} | {chr(97 + i): mass for i, mass in enumerate(wrong)}
        exact, rows = _curves(RIGHT, wrong, self.calls).iloc[-1], []
        for policy, rate, draws in (
            (iid, "iid", "iid_generations"),
            (rejection, "exclusion", "rejection_generations"),
            (tree, "exclusion", "exclusion_calls"),
        ):
            found = self._simulate(table, Arm(policy, calls=self.calls, generations=10**6))[:4]
            spread = max(exact[rate] * (1 - exact[rate]), TOLERANCE)
            z = (found[0] - exact[rate]) / math.sqrt(spread / self.setup["searches"])
            rows.append((policy.__name__, exact[rate], *found, exact[draws], z))
        columns = ["arm", "exact", "rate", "low", "high", "generations", "exact_generations", "z"]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def limits(self) -> pd.DataFrame:
        """Searches in which one premise fails. Where a prompt is ignored, nothing is excluded."""
        easy = {"right": 0.9, "a": 0.1}
        tail = {"right": 0.3, "a": 0.6} | {f"b{i}": 0.01 for i in range(10)}
        cases = [
            ("all premises hold", tail, tree, 0.0),
            ("20% false refutations", easy, tree, 0.2),
            ("a false accept in the tail", {"right": 0.05, "fool": 0.1, "a": 0.85}, tree, 0.0),
            ("no compliance", tail, prompt, 0.0),
            ("no support", tail | {"right": 0.0}, tree, 0.0),
        ]
        rows = []
        for premise, table, excluding, flips in cases:
            for label, policy in (("iid", iid), ("exclusion", excluding)):
                found = self._simulate(table, Arm(policy, calls=LIMITS_CALLS), flips)
                rows.append((premise, label, table["right"], *found))
        columns = ["case", "arm", "correct", "rate", "low", "high", "generations", "fooled"]
        return pd.DataFrame(rows, columns=columns)

    @property
    def headline(self) -> str:
        least, most = (100 * steady(x) for x in self.frame["gain"].agg(["min", "max"]))
        return (
            f"{self.counterexamples} counterexamples in {self.distributions} distributions at "
            f"{len(self.budgets)} budgets each, up to {max(self.budgets)} calls: exclusion's gain "
            f"over iid runs from {least:z.1f} to {most:.1f} points."
        )

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {"The worked example": self.example.query(f"calls == {self.calls}")}

    def to_dict(self) -> dict[str, Any]:
        example = self.example.query(f"calls == {self.calls}")
        return {
            "distributions": self.distributions,
            "counterexamples": self.counterexamples,
            "budgets": self.budgets,
            "example": records(example),
        }


def theorem(
    correct: float | None = None,
    wrong: Sequence[float] = (),
    *,
    calls: int = 8,
    seed: int = 0,
    searches: int = 1000,
) -> Theorem | Case:
    """The sweep, or one distribution. Mass that is not listed is wrong, and never repeats.

    The sweep goes up to twice `calls`, and its worked example has `calls` itself.
    """
    require_positive(calls=calls, searches=searches)
    if correct is None:
        if wrong:
            raise InputError("give the correct mass too (--correct)")
        if calls > MAX_SWEPT_CALLS:
            raise InputError(f"the sweep takes at most {MAX_SWEPT_CALLS} calls, not {calls}")
        return Theorem({"calls": calls, "seed": seed, "searches": searches})
    rest = 1 - correct - sum(wrong)
    if not all(mass >= 0 for mass in (correct, *wrong, rest + TOLERANCE)):
        raise InputError(
            f"masses must be 0 or more and sum to at most 1; these sum to {1 - rest:g}"
        )
    if calls > MAX_CALLS:
        raise InputError(f"calls must be at most {MAX_CALLS}, not {calls}")
    dust = rest if rest > TOLERANCE else 0.0
    setup = {"correct": correct, "wrong": list(wrong), "unlisted": dust}
    return Case(_curves(correct, wrong, calls, dust), setup)
