"""Small tables and phrases that several notebooks show."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

import ratchet as rt

RATE = "{0.rate:.1%} ({0.low:.1%} to {0.high:.1%})"
ANSWERS = {"SUPPORTED": "yes", "REFUTED": "no", "INCONCLUSIVE": "not settled"}
"""Each verdict as the answer to a report's question."""


def formatted(frame: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """Make a table of text. `columns` maps each heading to a format, in which {0} is the row."""
    return pd.DataFrame({name: frame.apply(form.format, axis=1) for name, form in columns.items()})


def points(value: float, low: float, high: float) -> str:
    steady = (rt.stats.steady(100 * share) for share in (value, low, high))
    return "{:+z.1f} ({:+z.1f} to {:+z.1f})".format(*steady)


def in_points(gain: Any) -> str:
    return points(gain.delta, gain.low, gain.high)


def with_doubt(gain: Any) -> str:
    return str(gain.verdict) + f" ({gain.doubt})" * bool(gain.doubt)


def side_by_side(runs: rt.Runs, task: str, arms: Iterable[str], seed: int) -> pd.DataFrame:
    """List what became of each candidate in these arms' searches of one task."""
    searches = {r.arm: r.events for r in runs.receipts if (r.task, r.seed) == (task, seed)}
    steps = {
        arm: dict(enumerate((f"{event.answer}: {event.outcome}" for event in searches[arm]), 1))
        for arm in arms
    }
    return pd.DataFrame(steps).fillna("").rename_axis("candidate")


def published(name: str) -> pd.DataFrame:
    """Read a table of results that a benchmark wrote, from the package or from a checkout."""
    package = Path(rt.__file__).parent
    home = package if (package / "reports").is_dir() else package.parents[1]
    return pd.read_csv(home / "reports" / "data" / f"{name}.csv")
