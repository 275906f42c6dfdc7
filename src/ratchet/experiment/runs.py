"""What `run` returns."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from ratchet.experiment import saved
from ratchet.experiment.export import Asked, export
from ratchet.experiment.grading import Grade
from ratchet.experiment.outcomes import Outcomes, Within, brief, frame_of, outcome, with_cost
from ratchet.experiment.result import Result, records, records_by_arm
from ratchet.models.spending import UNFINISHED, Prices
from ratchet.search.receipt import Receipt
from ratchet.search.telemetry import mixed_verdicts, trouble
from ratchet.stats.comparison import SMALLEST_EFFECT, Comparison, adjusted, at_equal_calls, compare

ByTask = dict[str, list[tuple[str, Receipt]]]
"""Each task's receipts, with their arms."""


class Runs(Outcomes, Result):
    """Every search of an experiment, graded. It shows itself in a notebook."""

    def __init__(
        self,
        receipts: Sequence[Receipt],
        grades: Sequence[Grade],
        setup: dict[str, Any],
        asked: Mapping[str, Asked] | None = None,
    ) -> None:
        super().__init__(with_cost(frame_of(map(outcome, receipts, grades)), _prices(setup)))
        self._frame.attrs["arms"] = tuple(self.arms)
        self.receipts = list(receipts)
        """A receipt for each row of `frame`, in the same order."""
        self.setup = setup
        """The model, the tasks and each arm's settings."""
        self._grades, self._asked = list(grades), asked or {}

    def compare(
        self, a: str, b: str, *, smallest: float = SMALLEST_EFFECT, within: Within | None = None
    ) -> Comparison:
        """Arm `a` less arm `b` on the same tasks, with `delta`, `low`, `high` and `verdict`.

        `within=("generations", 6)` cuts both arms off at that cost. Without it, arms with unequal
        budgets of calls get no verdict. Nor do unfinished ones.
        """
        found = compare(self.scores(a, within), self.scores(b, within), (a, b), smallest)
        if unfinished := self._unfinished(a) + self._unfinished(b):
            return replace(found, void=f"{unfinished} searches are unfinished")
        calls_a, calls_b = (self.setup["arms"][arm]["calls"] for arm in (a, b))
        return found if within else at_equal_calls(found, calls_a, calls_b)

    def _unfinished(self, arm: str) -> int:
        return int(self._of(arm)["stop_reason"].isin(UNFINISHED).sum())

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Each arm against the first, with Holm's adjustment."""
        baseline, *others = self.arms
        return adjusted([self.compare(arm, baseline) for arm in others])

    def browse(self, *tasks: str) -> Any:
        """Pick a task in a notebook, and see each arm's draws, verdicts and costs side by side.

        It holds as many tasks as fit in a page. Any that are named by their ids are held whole.
        """
        from ratchet.report import layout

        return layout.browse(self, tasks or None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything as JSON Lines, gzipped if the name ends in .gz."""
        saved.write(path, self.receipts, self._grades, self.setup, self._asked)

    def export(self, kind: str, path: str | os.PathLike[str]) -> int:
        """Write training data as JSON Lines, and return the number of rows.

        "sft" has each task's conversation with an accepted reply, and "pairs" has an accepted
        reply against a refuted one. No row is there twice, and none rests on an undecided verdict.
        """
        searches = list(zip(self.receipts, self._grades, strict=True))
        return export(kind, path, searches, self._asked, self.setup["model"].get("system"))

    @property
    def headline(self) -> str:
        summary, seeds = self.summary(), self._frame["seed"].nunique()
        rates = ", ".join(f"{row['arm']} {row['rate']:.1%}" for row in records(summary))
        return f"Solved, of {len(self._ids)} tasks at {seeds} seed{'s' * (seeds > 1)}: {rates}."

    @cached_property
    def warning(self) -> str | None:
        """Why searches failed, other than by wrong answers, or that an answer got both verdicts."""
        if failed := [receipt for receipt in self.receipts if receipt.error]:
            first = f"first in {failed[0].arm}: {failed[0].error}"
            return f"a policy raised in {len(failed)} of {len(self.receipts)} searches, {first}"
        arms = self.setup["arms"]
        own = (r for r in self.receipts if "verify" not in arms[r.arm])
        return trouble(self.receipts) or mixed_verdicts(own)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {"": brief(self.summary())}

    def to_dict(self) -> dict[str, Any]:
        arms = records_by_arm(self.summary())
        return {"arms": arms, "warning": self.warning, "setup": self.setup}

    def _repr_html_(self) -> str:
        return str(self.show("summary", "costs"))


def _prices(setup: dict[str, Any]) -> dict[str, Prices]:
    models = {name: arm.get("model", setup.get("model", {})) for name, arm in setup["arms"].items()}
    return {name: Prices.of(m["prices"]) for name, m in models.items() if "prices" in m}


def by_task(receipts: Sequence[Receipt]) -> ByTask:
    found: ByTask = {}
    for receipt in receipts:
        found.setdefault(receipt.task, []).append((receipt.arm, receipt))
    return found


def read_runs(path: str | os.PathLike[str]) -> Runs:
    """The runs that `Runs.save` wrote, whole."""
    return Runs(*saved.read(path))
