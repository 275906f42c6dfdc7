"""What `run` returns."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from ratchet.draws.spending import money
from ratchet.draws.totals import UNFINISHED
from ratchet.errors import InputError, warn_once
from ratchet.experiment import saved
from ratchet.experiment.export import Asked, export
from ratchet.experiment.fairness import exhaustible, unless_guessable
from ratchet.experiment.grading import Grade
from ratchet.experiment.outcomes import Outcomes, Within, brief, frame_of, outcome, with_cost
from ratchet.experiment.result import Result, records, records_by_arm
from ratchet.search.receipt import Receipt
from ratchet.search.savings import best_saving
from ratchet.search.trouble import mixed_verdicts, trouble
from ratchet.stats.comparison import (
    SMALLEST_EFFECT,
    Comparison,
    adjusted,
    at_equal_calls,
    compare,
    graded_in_both,
)
from ratchet.tasks.misreading import MISREAD

ByTask = dict[str, list[tuple[str, Receipt]]]
"""Each task's receipts, with their arms."""


class Paid(NamedTuple):
    cost: float
    failed: float


class Runs(Outcomes, Result):
    """Every search of an experiment, graded. It shows itself in a notebook."""

    def __init__(
        self,
        receipts: Sequence[Receipt],
        grades: Sequence[Grade],
        setup: dict[str, Any],
        asked: Mapping[str, Asked] | None = None,
        paid: Paid | None = None,
    ) -> None:
        frame = frame_of(map(outcome, receipts, grades))
        super().__init__(with_cost(frame, receipts, _priced(setup, receipts)))
        self._frame.attrs["arms"] = tuple(self.arms)
        self.receipts = list(receipts)
        """A receipt for each row of `frame`, in the same order."""
        self.setup = setup
        """The model, the tasks and each arm's settings."""
        self.paid = paid if "cost" in self._frame else None
        """Given prices, the `cost` of this call's new requests, and the most `failed` ones may add.

        It includes grading. A draw that arms share counts once, and a stored one not at all.
        """
        self._grades, self._asked = list(grades), asked or {}

    def compare(
        self, a: str, b: str, *, smallest: float = SMALLEST_EFFECT, within: Within | None = None
    ) -> Comparison:
        """Arm `a` less arm `b` on the same tasks, with `delta`, `low`, `high` and `verdict`.

        `within=("generations", 6)` cuts both arms off at that cost. Without it, arms with unequal
        budgets of calls get no verdict. Nor do unfinished ones, or models and prompts whose calls
        can try every option.
        """
        scores = graded_in_both(self.scores(a, within), self.scores(b, within))
        found = compare(*scores, (a, b), smallest)
        if not within:
            found = unless_guessable(found, (self.setup, a), (self.setup, b))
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
        graded = self.scores(baseline).keys()
        others = [arm for arm in others if graded & self.scores(arm).keys()]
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
        A reply is left out if it is cut off, changes its answer or follows feedback. With no rows,
        an older file is kept, and that is an error.
        """
        searches = list(zip(self.receipts, self._grades, strict=True))
        systems = {arm: model.get("system") for arm, model in _models(self.setup).items()}
        return export(kind, path, searches, self._asked, systems)

    @property
    def headline(self) -> str:
        summary, seeds = self.summary(), self._frame["seed"].nunique()
        rates = ", ".join(
            f"{row['arm']} " + ("ungraded" if row["rate"] is None else f"{row['rate']:.1%}")
            for row in records(summary)
        )
        said = f"Solved, of {len(self._ids)} tasks at {seeds} seed{'s' * (seeds > 1)}: {rates}."
        return " ".join(filter(None, [said, self._bill]))

    @property
    def _bill(self) -> str:
        """What was paid that no search's cost has."""
        said = []
        if "grading cost" in self.setup:
            calls, cost = self.setup["grading calls"], self.setup["grading cost"]
            priced = "" if cost is None else f", which cost {money(cost)}"
            said.append(f"Apart from the searches, grading made {calls:,} calls{priced}.")
        if self.paid and self.paid.failed:
            most = money(self.paid.failed)
            said.append(f"Requests that failed or were cancelled may have cost up to {most} more.")
        return " ".join(said)

    @cached_property
    def warning(self) -> str | None:
        """What to know before trusting the figures, such as failures other than wrong answers."""
        if failed := [receipt for receipt in self.receipts if receipt.error]:
            first = f"first in {failed[0].arm}: {failed[0].error}"
            return f"a policy raised in {len(failed)} of {len(self.receipts)} searches, {first}"
        return "; ".join(self._doubts) or None

    @cached_property
    def _doubts(self) -> list[str]:
        setup = self.setup
        own = [r for r in self.receipts if "verify" not in setup["arms"][r.arm]]
        said = [setup.get(MISREAD), trouble(self.receipts), self._ungraded(), mixed_verdicts(own)]
        said.append(next(filter(None, (exhaustible(setup, arm) for arm in self.arms)), None))
        if "cost" in self._frame and any(r.judge_cost is None for r in self.receipts):
            said.append("no cost is shown, since the judge has no prices; give --judge-prices")
        suited = setup.get("key for grading and votes")
        if suited and (saving := best_saving(own, suited)):
            said.append(f"{saving}; {saving.cure}")
        return list(filter(None, said))

    def _ungraded(self) -> str | None:
        if not (count := int(self._frame["ungraded"].sum())):
            return None
        why = "grading was undecided"
        if self.setup.get("verifier") is None and not self.setup.get("graded"):
            why = "the tasks have no gold answer or verifier"
        return f"{count} of {len(self.receipts)} searches are ungraded, and in no rate, since {why}"

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {"": brief(self.summary())}

    def to_dict(self) -> dict[str, Any]:
        arms = records_by_arm(self.summary())
        return {"arms": arms, "warning": self.warning, "setup": self.setup}

    def _repr_html_(self) -> str:
        return str(self.show("summary", "costs"))


def _models(setup: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: arm.get("model", setup.get("model", {})) for name, arm in setup["arms"].items()}


def _priced(setup: dict[str, Any], receipts: Sequence[Receipt]) -> list[str]:
    """The arms that have a cost. Beside a judge that has prices, a local model is free."""
    if any(receipt.judge_cost for receipt in receipts):
        return list(setup["arms"])
    return [arm for arm, model in _models(setup).items() if "prices" in model]


def by_task(receipts: Sequence[Receipt]) -> ByTask:
    found: ByTask = {}
    for receipt in receipts:
        found.setdefault(receipt.task, []).append((receipt.arm, receipt))
    return found


def read_runs(path: str | os.PathLike[str]) -> Runs:
    """The runs that `Runs.save` wrote, whole."""
    parts = saved.read(path)
    try:
        runs = Runs(*parts)
    except InputError as error:
        raise InputError(f"{path}:1: {error}") from None
    if MISREAD in runs.setup:
        warn_once(f"{path}: {runs.setup[MISREAD]}")
    return runs
