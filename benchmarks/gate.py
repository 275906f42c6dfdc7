"""How often the regression gate passes, and how soon it stops, where the truth is known."""

from collections.abc import Iterator
from itertools import accumulate, product
from typing import Any

import numpy as np
import pandas as pd

from ratchet.experiment.gate import Gating
from ratchet.stats.no_worse import Differences
from ratchet.tasks.task import Task

MARGIN, STUDIES = 0.03, 4000


def looks(tasks: int) -> list[int]:
    """After how many tasks a run that may stop early looks, before its end."""
    batches = Gating("new", "old", MARGIN, True).batches([Task("?")] * tasks, seed=0)
    return list(accumulate(map(len, batches)))[:-1]


def verdict(differences: Any, margin: float, is_watched: bool) -> str | None:
    for name, side in (("passes", 1), ("fails", -1)):
        seen = Differences(side * differences)
        if seen.mean > -side * margin and seen.excess_above(-side * margin, is_watched) > 0:
            return name
    return None


def study(differences: Any, margin: float, early: list[int]) -> tuple[str | None, int]:
    """The verdict, and the tasks that it took."""
    for tasks in early:
        if said := verdict(differences[:tasks], margin, is_watched=True):
            return said, tasks
    return verdict(differences, margin, is_watched=False), len(differences)


def simulated(
    tasks: int,
    loss: float,
    mended: float,
    seeds: int = 1,
    margin: float = MARGIN,
    studies: int = STUDIES,
) -> dict[str, float]:
    """A search is `mended` with that chance, and broken with that and the `loss` more."""
    luck, early = np.random.default_rng(0), looks(tasks)
    chances = [mended + loss, 1 - 2 * mended - loss, mended]
    drawn = luck.choice([-1.0, 0.0, 1.0], (studies, tasks, seeds), p=chances).mean(axis=2)
    fixed = [study(each, margin, [])[0] for each in drawn]
    said, took = zip(*(study(each, margin, early) for each in drawn), strict=True)
    return {
        "passes": fixed.count("passes") / studies,
        "fails": fixed.count("fails") / studies,
        "passes, stopping early": said.count("passes") / studies,
        "fails, stopping early": said.count("fails") / studies,
        "median tasks": float(np.median(took)),
        "within a fifth": float(np.mean(np.array(took) <= tasks / 5)),
    }


def rows() -> Iterator[dict[str, float]]:
    at_the_margin = product((70, 130, 400, 2000), [MARGIN], (0, 0.05, 0.2), (1, 4))
    others = [(400, 0.4, 0.05, 1), (400, 0.1, 0.05, 1), (400, 0, 0, 1), (2000, 0, 0.05, 1)]
    for case in [*at_the_margin, *others]:
        yield dict(zip(("tasks", "loss", "mended", "seeds"), case, strict=True)) | simulated(*case)


if __name__ == "__main__":
    print(pd.DataFrame(rows()).round(4).to_string(index=False))
