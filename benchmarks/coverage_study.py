"""A seeded simulation of the paired interval and its rivals: coverage, false verdicts and power."""

import argparse
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import mpmath
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ratchet.stats import paired
from ratchet.stats.comparison import compare
from ratchet.stats.paired import sign_flip

Scores = NDArray[np.float64]
Method = Callable[[Scores, Scores], tuple[float, float]]


class Design(NamedTuple):
    name: str
    tasks: int
    seeds: int
    base: float
    """The baseline's mean rate. Tasks' own rates are U-shaped about it, so seeds cluster."""
    lift: float
    """The share of a task's failures that the other arm turns into successes."""
    helped: float = 1.0
    """The share of tasks that are lifted at all."""
    shared: float = 0.0
    """The share of searches in which both arms have the same luck, as when they share draws."""

    @property
    def gain(self) -> float:
        return self.helped * self.lift * (1 - self.base)


DESIGNS = [
    Design("one seed", 160, 1, 0.5, 0.1),
    Design("one seed", 20, 1, 0.5, 0.2),
    Design("one seed, near the ceiling", 40, 1, 0.95, 0.5),
    Design("several seeds", 160, 4, 0.5, 0.1),
    Design("several seeds", 40, 4, 0.5, 0.2),
    Design("several seeds", 20, 8, 0.5, 0.2),
    Design("near the floor", 40, 4, 0.03, 0.05),
    Design("near the ceiling", 40, 4, 0.9, 0.6),
    Design("nearly all flip", 40, 4, 0.03, 0.97),
    Design("shared draws", 30, 4, 0.5, 0.15, shared=0.8),
    Design("a small, steady gain", 40, 64, 0.5, 0.05),
    Design("a few large gains", 40, 4, 0.3, 1.0, helped=0.1, shared=0.8),
]


def study(design: Design, stream: np.random.Generator) -> tuple[Scores, Scores]:
    """Each task's mean over seeds, in the lifted arm and in the baseline."""
    rates = stream.beta(design.base, 1 - design.base, (design.tasks, 1))
    is_helped = stream.random(rates.shape) < design.helped
    lifted = rates + is_helped * design.lift * (1 - rates)
    luck, other, coin = stream.random((3, design.tasks, design.seeds))
    own = np.where(coin < design.shared, luck, other)
    return (own < lifted).mean(axis=1), (luck < rates).mean(axis=1)


def ours(a: Scores, b: Scores) -> tuple[float, float]:
    found = compare(*({str(task): score for task, score in enumerate(arm)} for arm in (a, b)))
    return found.low, found.high


def bootstrap_alone(a: Scores, b: Scores) -> tuple[float, float]:
    """Like ours, it leaves single outcomes to Newcombe's method."""
    is_binary = np.isin([a, b], (0, 1)).all()
    found = paired.of_outcomes(a, b) if is_binary else paired.by_bootstrap(a - b)
    return found.estimate.low, found.estimate.high


def sign_flips_alone(a: Scores, b: Scores) -> tuple[float, float]:
    mean, margin = (a - b).mean(), sign_flip(a - b).margin
    return mean - margin, mean + margin


def student(a: Scores, b: Scores) -> tuple[float, float]:
    mean, error = (a - b).mean(), (a - b).std(ddof=1) / len(a) ** 0.5
    return mean - t_quantile(len(a) - 1) * error, mean + t_quantile(len(a) - 1) * error


@cache
def t_quantile(freedom: int) -> float:
    """The t that leaves 5% in the two tails."""

    def excess(t: float) -> float:
        x = freedom / (freedom + t * t)
        return float(mpmath.betainc(freedom / 2, 0.5, 0, x, regularized=True)) - 0.05

    return float(mpmath.findroot(excess, (1.9, 3), solver="bisect", tol=1e-12))


METHODS: dict[str, Method] = {
    "ours": ours,
    "bootstrap alone": bootstrap_alone,
    "sign flips alone": sign_flips_alone,
    "Student's t": student,
}


def simulate(design: Design, method: Method, runs: int) -> tuple[float, float]:
    """The share of intervals that hold the true gain, and the share that lie above zero."""
    stream = np.random.default_rng(0)
    low, high = np.transpose([method(*study(design, stream)) for _ in range(runs)])
    covers = (low <= design.gain + 1e-12) & (design.gain - 1e-12 <= high)
    return float(covers.mean()), float((low > 1e-12).mean())


def measure(runs: int) -> pd.DataFrame:
    rows = []
    for design in DESIGNS:
        for name, method in METHODS.items():
            effect, null = (
                simulate(each, method, runs) for each in (design, design._replace(lift=0))
            )
            rows.append((*design[:3], design.gain, name, runs, *effect, *null))
    columns = ["design", "tasks", "seeds", "gain", "method", "runs", "coverage", "power"]
    return pd.DataFrame(rows, columns=[*columns, "null_coverage", "false_supported"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4000, help="studies of each design")
    parser.add_argument("--out", help="also write the table to this CSV file")
    options = parser.parse_args()
    measured = measure(options.runs).round(5)
    print(measured.to_string(index=False))
    if options.out:
        measured.to_csv(options.out, index=False)
