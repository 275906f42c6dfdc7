"""A model's answer distribution, with bounds that hold wherever its unexplored mass lies."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd

from ratchet import display
from ratchet.display.labels import labels
from ratchet.display.palette import kind_of
from ratchet.display.result import Chart, Charts, Result, Tables
from ratchet.display.tables import Format, between, counted, table

BARS, REFUTATIONS = 12, 3
QUESTION = "Which answers does the model give, and exactly how often?"
BOUNDED = ("correct", "herfindahl", "entropy", "rank")


class Bounds(NamedTuple):
    low: float
    high: float


class Reply(NamedTuple):
    pieces: tuple[str, ...]
    text: str
    answer: str | None
    probability: float
    finish: str = "stop"


@dataclass(frozen=True, repr=False)
class Distribution(Result):
    """One task's answers, likeliest first. No probability is short by more than `unexplored`."""

    task: str
    prompt: str
    temperature: float
    answers: dict[str, float]
    unanswered: float
    unexplored: float
    right: frozenset[str] | None
    """The right answers among these, where the task has a gold answer or a grader."""
    positions: int = 0
    replies: tuple[Reply, ...] = ()
    bits: float = math.inf
    """log₂ of the number of possible replies."""
    setup: dict[str, Any] = field(default_factory=dict)
    draws: int = 0
    """If not 0, its figures are shares of so many draws, and no bounds."""

    question = QUESTION

    @property
    def correct(self) -> Bounds | None:
        """p*, the mass of right answers."""
        if self.right is None:
            return None
        known = sum(mass for answer, mass in self.answers.items() if answer in self.right)
        return Bounds(known, min(1.0, known + self.unexplored))

    @property
    def wrong(self) -> list[float]:
        return [mass for answer, mass in self.answers.items() if answer not in (self.right or ())]

    @property
    def rank(self) -> Bounds | None:
        """Of the likeliest right answer. The upper bound is infinite if none was found."""
        if self.right is None:
            return None
        best = max((self.answers[answer] for answer in self.right), default=0.0)
        low = 1 + sum(mass > best + self.unexplored for mass in self.wrong)
        if not best:
            return Bounds(low, math.inf)
        high, spare = 1, self.unexplored
        for mass in self.wrong:  # spend the unexplored mass on lifting wrong answers above it
            if best - mass > spare:
                break
            high, spare = high + 1, spare - max(0.0, best - mass)
        return Bounds(low, high + int(spare / best))

    def _extremes(self) -> tuple[list[float], list[float], float]:
        """Shares of answered mass: as known, with the unexplored put on top, and the unexplored."""
        total = sum(self.answers.values()) + self.unexplored or 1
        known = [mass / total for mass in self.answers.values()] or [0.0]
        rest = self.unexplored / total
        return known, [known[0] + rest, *known[1:]], rest

    @property
    def herfindahl(self) -> Bounds:
        """The chance that two answers agree."""
        known, peaked, _ = self._extremes()
        return Bounds(sum(p * p for p in known), sum(p * p for p in peaked))

    @property
    def entropy(self) -> Bounds:
        """In bits. The upper bound spreads the unexplored mass over every possible reply."""
        known, peaked, rest = self._extremes()
        low, high = (sum(-p * math.log2(p) for p in ps if p) for ps in (peaked, [*known, rest]))
        return Bounds(low, high + (rest and rest * self.bits))

    def without(self, refuted: Iterable[str]) -> dict[str, float]:
        """The law of the next draw, once these answers are refuted."""
        gone = set(refuted)
        kept = {answer: mass for answer, mass in self.answers.items() if answer not in gone}
        left = sum(kept.values()) + self.unanswered + self.unexplored
        return {answer: mass / left for answer, mass in kept.items() if left}

    def right_after(self, refuted: Iterable[str]) -> Bounds:
        """The chance that the next draw is right, once these answers are refuted."""
        gone = set(refuted)
        kept = {answer: mass for answer, mass in self.answers.items() if answer not in gone}
        left = sum(kept.values()) + self.unanswered + self.unexplored or 1
        right = sum(mass for answer, mass in kept.items() if answer in (self.right or ()))
        return Bounds(right / left, (right + self.unexplored) / left)

    @property
    def frame(self) -> pd.DataFrame:
        right = self.right
        rows = [(a, p, None if right is None else a in right) for a, p in self.answers.items()]
        return pd.DataFrame(rows, columns=["answer", "probability", "correct"])

    @property
    def headline(self) -> str:
        covered = f"{1 - self.unexplored:.1%} of the mass is covered, in {self.positions} positions"
        if self.unexplored > 0.5:
            advice = "these replies are too varied to enumerate, so sample them instead"
            return f"Only {covered}: {advice}."
        if not self.answers:
            return f"No reply has an answer; {covered}."
        answer, mass = next(iter(self.answers.items()))
        shown = labels(self.answers, 60)[answer]
        said = f"The model answers “{shown}” {between(mass, mass + self.unexplored)} of the time"
        if self.correct is None:
            return f"{said}."
        return f"{said}, and is right {between(*self.correct)}."

    @property
    def notes(self) -> list[str]:
        covered = f"{self.positions} positions cover {1 - self.unexplored:.1%} of the mass."
        return [f"The task: {self.prompt}", covered]

    @property
    def tables(self) -> Tables:
        return {"answers": _answers_table(self.frame)}

    @property
    def charts(self) -> Charts:
        wrong = [answer for answer in self.answers if answer not in (self.right or ())]
        refuted = (wrong[:count] for count in range(1, min(REFUTATIONS, len(wrong)) + 1))
        after = {
            f"tree after {len(gone)}": self.tree(gone) for gone in refuted if self.without(gone)
        }
        return {"likeliest": self.bars(), "tree": self.tree(), **after}

    def bars(self) -> Chart:
        """An Altair chart of the likeliest answers."""
        names = labels(list(self.answers)[:BARS])
        rows = [
            (f"{rank}. {name}", self.answers[answer], kind_of(answer, self.right))
            for rank, (answer, name) in enumerate(names.items(), 1)
        ]
        rest = {"no answer": self.unanswered, "unexplored": self.unexplored}
        rows += [(kind, mass, kind) for kind, mass in rest.items() if mass]
        caption = "The likeliest answers. Unexplored replies could add to any of them."
        if self.draws:
            caption = (
                f"The commonest answers in {self.draws} draws: sampled shares, not exact ones."
            )
        frame = pd.DataFrame(rows, columns=["answer", "probability", "kind"])
        return display.answer_charts.bars(frame, caption)

    def tree(self, refuted: Sequence[str] = (), width: int | None = None) -> Chart:
        """An Altair chart of the token tree. The mass of `refuted` answers goes to the others."""
        kept = [reply for reply in self.replies if reply.answer not in refuted]
        total = sum(reply.probability for reply in kept) + self.unexplored
        paths = [(r.pieces, r.probability / total, kind_of(r.answer, self.right)) for r in kept]
        blue = "" if self.right is None else "Blue leads to a right answer. "
        caption = (
            f"Each column is a token, and height is probability. {blue}The gap at the foot is "
            "unexplored, or too thin to draw."
        )
        if refuted:
            caption = f"After refuting {', '.join(labels(refuted).values())}."
        if refuted and self.right is not None:
            caption += (
                f" The next draw is right with probability {between(*self.right_after(refuted))}."
            )
        return display.answer_charts.token_tree(paths, caption, width)

    def to_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {"id": self.task}
        for name in ("temperature", "answers", "unexplored", "unanswered", "positions"):
            found[name] = getattr(self, name)
        for name in BOUNDED:
            bounds = getattr(self, name)
            found[name] = bounds and [x if math.isfinite(x) else None for x in bounds]
        return found


@dataclass(frozen=True, repr=False)
class Distributions(Result):
    """A sequence of distributions: for each task, one at each temperature."""

    items: list[Distribution]
    setup: dict[str, Any]

    question = QUESTION

    def __iter__(self) -> Iterator[Distribution]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Distribution:
        return self.items[index]

    def at(self, temperature: float) -> "Distributions":
        return Distributions([d for d in self if d.temperature == temperature], self.setup)

    @property
    def frame(self) -> pd.DataFrame:
        rows = []
        for d in self:
            row = {
                "task": d.task,
                "temperature": d.temperature,
                "answers": len(d.answers),
                "unexplored": d.unexplored,
                "positions": d.positions,
            }
            for name in BOUNDED:
                if bounds := getattr(d, name):
                    row |= {f"{name}_low": bounds.low, f"{name}_high": bounds.high}
            rows.append(row)
        return pd.DataFrame(rows)

    @property
    def headline(self) -> str:
        found = self.at(self[0].temperature)
        top = fmean(max(d.answers.values(), default=0) for d in found)
        unexplored = fmean(d.unexplored for d in found)
        said = f"On {counted(len(found), 'task')}, the model gives its likeliest answer "
        said += f"{between(top, top + unexplored)} of the time"
        if any(d.correct is None for d in found):
            return f"{said}."
        right = found.frame[["correct_low", "correct_high"]].mean()
        return f"{said}, and the right answer {between(*right)}."

    @property
    def example(self) -> Distribution:
        """The first task on which a few refutations come before the right answer, if any."""
        ranked = ((d, d.rank) for d in self.at(self[0].temperature))
        near = (d for d, rank in ranked if rank and 1 < rank.low == rank.high <= REFUTATIONS + 1)
        return next(near, self[0])

    @property
    def notes(self) -> list[str]:
        temperature = self[0].temperature
        frame = self.at(temperature).frame
        covered, positions = 1 - frame["unexplored"].mean(), frame["positions"].mean()
        share = f"only {covered:.1%}" if covered < 0.5 else f"{covered:.1%}"
        said = f"At temperature {temperature:g}, {positions:.0f} positions a task "
        said += f"cover {share} of the mass."
        return [said, f"The charts are of this task: {self.example.prompt}"]

    @property
    def tables(self) -> Tables:
        likeliest = [d.frame.head(8).assign(task=d.task, temperature=d.temperature) for d in self]
        where = {"task": "{task}", "temperature": "{temperature:g}"}
        bounds: dict[str, Format] = {
            **where,
            "rank of the right answer": _rank,
            "chance of a right draw": "{correct_low:.3f} to {correct_high:.3f}",
            "Herfindahl": "{herfindahl_low:.3f} to {herfindahl_high:.3f}",
            "entropy (bits)": "{entropy_low:.2f} to {entropy_high:.2f}",
            "unexplored": "{unexplored:.1%}",
            "positions": "{positions:.0f}",
        }
        return {
            "bounds": table(
                self.frame, "Bounds that hold wherever the unexplored mass lies", bounds
            ),
            "answers": _answers_table(pd.concat(likeliest), where),
        }

    @property
    def charts(self) -> Charts:
        return self.example.charts

    def to_dict(self) -> dict[str, Any]:
        return {"tasks": [d.to_dict() for d in self], "setup": self.setup}


def _answers_table(frame: pd.DataFrame, first: Mapping[str, str] = {}) -> pd.DataFrame:
    columns = {
        **first,
        "answer": "{answer}",
        "probability": "{probability:.1%}",
        "right": "{correct}",
    }
    return table(frame, "The likeliest answers", columns)


def _rank(row: dict[str, float]) -> str:
    low, high = row["rank_low"], row["rank_high"]
    if math.isinf(high):
        return f"{low:.0f} or more"
    return f"{low:.0f}" if low == high else f"{low:.0f} to {high:.0f}"
