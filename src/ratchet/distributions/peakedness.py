"""How often a model repeats itself."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from ratchet import display
from ratchet.display.result import Chart, Charts, Result, Tables, records
from ratchet.display.tables import fill, table
from ratchet.distributions.exact import Distribution, Distributions
from ratchet.rounding import steady
from ratchet.stats import estimators
from ratchet.stats.intervals import Estimate, mean_interval
from ratchet.tasks.misreading import Misreadings

BEST_OF = 8
SIZES = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 100, 256, 1024)


class AnswerCounts(NamedTuple):
    """One task's draws."""

    id: str
    counts: dict[str, int]
    draws: int
    right: frozenset[str] | None
    solved: int
    """Draws that were right."""
    truncated: int = 0
    errors: int = 0
    identical: bool = False
    ungraded: frozenset[str] = frozenset()
    misread: Misreadings = Misreadings()

    @property
    def wrong(self) -> list[int]:
        others = self.ungraded.union(self.right or ())
        return [count for answer, count in self.counts.items() if answer not in others]

    @property
    def no_answer(self) -> int:
        """Draws that have no answer, including the truncated ones and the errors."""
        return self.draws - sum(self.counts.values())

    @property
    def graded(self) -> int:
        """Draws that are known to be right or not."""
        return self.draws - sum(self.counts[answer] for answer in self.ungraded)


@dataclass(frozen=True, repr=False)
class Peakedness(Result):
    """Indices are over the draws that have an answer, and are averaged over tasks."""

    tasks: list[AnswerCounts]
    """For each task: its `id`, the `counts` of its answers, and the `right` ones."""
    setup: dict[str, Any]
    prediction: pd.DataFrame | None = None
    """Distinct answers that each policy verifies: predicted from these draws, seen on others."""

    question = "How often does the model repeat itself?"

    @cached_property
    def herfindahl(self) -> Estimate | None:
        """The chance that two draws agree, with `value`, `low` and `high`."""
        return _average(estimators.herfindahl(t.counts.values()) for t in self.tasks)

    @cached_property
    def plug_in(self) -> Estimate | None:
        """The same with a draw counted as agreeing with itself, so it runs high."""
        return _average(estimators.plug_in_herfindahl(t.counts.values()) for t in self.tasks)

    @cached_property
    def among_wrong(self) -> Estimate | None:
        """The index among wrong answers. Only this kind of peakedness wastes calls."""
        return _average(estimators.herfindahl(t.wrong) for t in self.tasks if t.right is not None)

    @cached_property
    def _shapes(self) -> Counter[tuple[int, tuple[int, ...]]]:
        return Counter((t.draws, tuple(sorted(t.counts.values()))) for t in self.tasks)

    @cached_property
    def _solves(self) -> Counter[tuple[int, int]] | None:
        graded = all(t.right is not None for t in self.tasks)
        return Counter((t.graded, t.solved) for t in self.tasks if t.graded) if graded else None

    @cached_property
    def draws(self) -> int:
        """The fewest that any task has."""
        return min(t.draws for t in self.tasks)

    def distinct(self, draws: int) -> Estimate:
        """Expected distinct answers in this many draws. Beyond `self.draws` it extrapolates."""
        values: list[float] = []
        for (drawn, counts), tasks in self._shapes.items():
            values += [estimators.distinct_at(counts, drawn, draws)] * tasks
        return mean_interval(values, min(1, *values), draws + (draws == 1) * 1e-9)

    def pass_at(self, k: int) -> float | None:
        """No value if any task has fewer than k draws."""
        if k > self.draws or not self._solves:
            return None
        groups = self._solves.items()
        rates = (tasks * (estimators.pass_at(n, c, min(k, n)) or 0) for (n, c), tasks in groups)
        return sum(rates) / self._solves.total()

    def waste(self, calls: int) -> float | None:
        """The share of best-of-N's calls that repeat a refuted answer. It needs verdicts."""
        if calls > self.draws or self._solves is None:
            return None
        shapes = Counter(
            (tuple(sorted(t.wrong)), sum(t.counts[a] for a in t.right or ())) for t in self.tasks
        )
        made = repeated = 0.0
        for (wrong, right), tasks in sorted(shapes.items()):
            expected, repeats = estimators.calls_and_repeats(wrong, right, calls)
            made, repeated = made + tasks * expected, repeated + tasks * repeats
        return steady(repeated / made) if made else None

    @property
    def warning(self) -> str | None:
        return "; ".join(filter(None, [super().warning, self.about_draws])) or None

    @property
    def about_draws(self) -> str | None:
        if self.draws > 1 and all(t.identical for t in self.tasks):
            return (
                "every draw of each task is the same text, so the model may not be sampling; "
                "check the temperature, and any server's top-k and seed handling"
            )
        if ungraded := sum(t.draws - t.graded for t in self.tasks):
            return f"{ungraded:,} draws could not be graded, and count as neither right nor wrong"
        return None

    @property
    def estimated(self) -> Distributions:
        """Wrong answers seen once stand for the mass not yet seen (Good–Turing)."""
        found = []
        for t in self.tasks:
            kept = {a: c / t.draws for a, c in t.counts.items() if c > 1 or a in (t.right or ())}
            unseen = (len(t.counts) - len(kept)) / t.draws
            unanswered = 1 - sum(t.counts.values()) / t.draws
            found.append(Distribution(t.id, "", 0, kept, unanswered, unseen, t.right))
        return Distributions(found, self.setup)

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "task": t.id,
                "draws": t.draws,
                "distinct": len(t.counts),
                "herfindahl": estimators.herfindahl(t.counts.values()),
                "among_wrong": None if t.right is None else estimators.herfindahl(t.wrong),
                "correct": t.solved / t.graded if t.right is not None and t.graded else None,
                "no_answer": t.no_answer,
                "truncated": t.truncated,
                "errors": t.errors,
            }
            for t in self.tasks
        )

    @property
    def headline(self) -> str:
        n, index = min(BEST_OF, self.draws), self.herfindahl
        if index is None:
            return "No task has two draws with an answer, so there is no peakedness to measure."
        said = fill(
            "Two draws on a task give the same answer {0.value:.0%} of the time (95% interval "
            "{0.low:.0%} to {0.high:.0%}), so {1} draws hold {2:.1f} different answers",
            index,
            n,
            self.distinct(n).value,
        )
        if (waste := self.waste(n)) is None:
            return f"{said}."
        return said + fill(", and {:.0%} of the checks go to one already found wrong.", waste)

    @property
    def tables(self) -> Tables:
        named = {
            "unbiased": self.herfindahl,
            "plug-in": self.plug_in,
            "among wrong answers": self.among_wrong,
        }
        indices = pd.DataFrame(
            {"estimator": name, **found._asdict()} for name, found in named.items() if found
        )
        frame = self.frame
        note = (
            "The plug-in estimator counts a draw as agreeing with itself, and so runs high. Of "
            "{draws:,} draws, {no_answer} had no answer; {truncated} of those were cut off and "
            "{errors} failed."
        ).format_map(frame[["draws", "no_answer", "truncated", "errors"]].sum())
        index = {
            "estimator": "{estimator}",
            "index": "{value:.3f}",
            "95% interval": "{low:.3f} to {high:.3f}",
        }
        by_task = {
            "task": "{task}",
            "distinct": "{distinct}",
            "index": "{herfindahl:.2f}",
            "among wrong": "{among_wrong:.2f}",
            "right": "{correct:.0%}",
        }
        tables = {
            "indices": table(
                indices, "The Herfindahl index: the chance that two draws agree", index, note=note
            ),
            "tasks": table(frame, "Each task's answers", by_task),
        }
        if self.prediction is not None:
            columns = {
                "policy": "{arm}",
                "calls": "{calls}",
                "predicted": "{predicted:.2f}",
                "observed": "{observed:.2f}",
                "gap (95% interval)": "{gap_low:+.2f} to {gap_high:+.2f}",
                "agrees": "{agrees}",
            }
            tables["prediction"] = table(
                self.prediction, "Distinct answers verified, on other draws", columns
            )
        return tables

    @property
    def charts(self) -> Charts:
        return {"distinct": self.rarefaction()}

    def rarefaction(self) -> Chart:
        sizes = [*(size for size in SIZES if size < self.draws), self.draws]
        rows = [(size, *self.distinct(size)) for size in sizes]
        frame = pd.DataFrame(rows, columns=["draws", "distinct", "low", "high"])
        caption = (
            "Distinct answers against draws, with a 95% interval over tasks. "
            "The dashed line has no repeats."
        )
        return display.answer_charts.distinct(frame, caption)

    def to_dict(self) -> dict[str, Any]:
        index, wrong = self.herfindahl, self.among_wrong
        counted = ("id", "counts", "draws", "truncated", "errors")
        return {
            "warning": self.warning,
            "herfindahl": index and index.value,
            "herfindahl_interval": index and index[1:],
            "herfindahl_plug_in": self.plug_in and self.plug_in.value,
            "herfindahl_among_wrong": wrong and wrong.value,
            "distinct": self.distinct(self.draws).value,
            "tasks": [{name: getattr(t, name) for name in counted} for t in self.tasks],
            "prediction": None if self.prediction is None else records(self.prediction),
            "setup": self.setup,
        }


def _average(values: Iterable[float | None]) -> Estimate | None:
    known = [value for value in values if value is not None]
    return mean_interval(known) if known else None
