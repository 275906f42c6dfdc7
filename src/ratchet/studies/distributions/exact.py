"""A model's answer distribution, computed from the token tree rather than sampled."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, overload

import pandas as pd

from ratchet.answers.key import read
from ratchet.draws.model import Model
from ratchet.errors import InputError, require_positive
from ratchet.experiment.grading import right_answers
from ratchet.experiment.result import Result, describe
from ratchet.experiment.workers import map_tasks
from ratchet.models.function import as_model
from ratchet.runtime.jobs import gather
from ratchet.sampler.ranking import needs_probabilities
from ratchet.tasks.misreading import MANY, MISREAD, Misreadings, Read, key_warning, of_task
from ratchet.tasks.task import Task, task_list

MASS, POSITIONS = 0.99, 256
BOUNDED = ("correct", "herfindahl", "entropy", "rank")
logger = logging.getLogger("ratchet")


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
        top, mass = next(iter(self.answers.items()))
        likeliest = f"The likeliest of {len(self.answers)} answers is {top[:60]!r}"
        return f"{likeliest}, at {mass:.1%}; {covered}."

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
            row = {"task": d.task, "temperature": d.temperature, "answers": len(d.answers)}
            row |= {"unexplored": d.unexplored, "positions": d.positions}
            for name in BOUNDED:
                if bounds := getattr(d, name):
                    row |= {f"{name}_low": bounds.low, f"{name}_high": bounds.high}
            rows.append(row)
        return pd.DataFrame(rows)

    @property
    def headline(self) -> str:
        temperature = self[0].temperature
        frame = self.at(temperature).frame
        covered, positions = 1 - frame["unexplored"].mean(), frame["positions"].mean()
        share = f"only {covered:.1%}" if covered < 0.5 else f"{covered:.1%}"
        said = (
            f"Over {len(frame)} tasks at temperature {temperature:g}, {positions:.0f} positions "
            f"a task cover {share} of the probability mass."
        )
        if "correct_low" in frame:
            low, high = frame["correct_low"].mean(), frame["correct_high"].mean()
            said += f" A single draw is right with probability {low:.1%} to {high:.1%}."
        return said

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        likeliest = [d.frame.head(8).assign(task=d.task, temperature=d.temperature) for d in self]
        columns = ["task", "temperature", "answer", "probability", "correct"]
        return {"": pd.concat(likeliest)[columns], "Bounds": self.frame.drop(columns="answers")}

    def to_dict(self) -> dict[str, Any]:
        return {"tasks": [d.to_dict() for d in self], "setup": self.setup}


@overload
def distribution(  # type: ignore[overload-overlap]
    model: Model,
    tasks: Task,
    *,
    mass: float = ...,
    positions: int = ...,
    executor: Executor | None = ...,
) -> Distribution: ...
@overload
def distribution(
    model: Model,
    tasks: Task | Iterable[Task],
    *,
    mass: float = ...,
    positions: int = ...,
    temperatures: Sequence[float] | None = ...,
    executor: Executor | None = ...,
) -> Distributions: ...
def distribution(
    model: Model,
    tasks: Task | Iterable[Task],
    *,
    mass: float = MASS,
    positions: int = POSITIONS,
    temperatures: Sequence[float] | None = None,
    executor: Executor | None = None,
) -> Distribution | Distributions:
    """Walk the token tree, most probable prefix first, until `mass` is covered.

    The walk also stops after the batch that brings it to `positions` positions of reply. Several
    `temperatures` share their forward passes. One task at one temperature gives a `Distribution`.

    A server must give top log-probabilities and continue a reply. Its masses are lower bounds.
    """
    require_positive(positions=positions)
    if not 0 < mass <= 1:
        raise InputError(f"mass must be above 0 and at most 1, not {mass}")
    listed = task_list(tasks)
    needs_probabilities(as_model(model), "an exact distribution")
    heats = list(temperatures or [model.sampling.temperature])
    job = partial(_at_each, temperatures=heats, mass=mass, positions=positions)
    found = [d for each in map_tasks(job, [model], listed, "distributions", executor) for d in each]
    by_id = {task.id: task for task in listed}
    about_key = key_warning((_misread(by_id[d.task], d) for d in found), fewest=MANY * len(found))
    if about_key:
        logger.warning("%s", about_key[MISREAD])
    if isinstance(tasks, Task) and not temperatures:
        return replace(found[0], setup=found[0].setup | about_key)
    setup = describe(model, listed, mass=mass, positions=positions, temperatures=heats)
    return Distributions(found, setup | about_key)


def _misread(task: Task, found: Distribution) -> Misreadings:
    ended = (reply for reply in found.replies if reply.finish in ("stop", "settled"))
    return of_task(task, (Read(reply.text, reply.answer, reply.probability) for reply in ended))


async def _at_each(
    task: Task, model: Model, temperatures: list[float], **limits: Any
) -> list[Distribution]:
    return await gather(enumerate_answers(model, task, heat, **limits) for heat in temperatures)


async def enumerate_answers(
    model: Model,
    task: Task,
    temperature: float | None,
    mass: float = MASS,
    positions: int = POSITIONS,
    watch: Callable[[int, float], None] = lambda positions, covered: None,
) -> Distribution:
    query, key = model.query(task, temperature=temperature), task.search_reader
    tree = needs_probabilities(model, "an exact distribution").exploration(query, key)
    while not tree.finished and (mass == 1 or tree.covered < mass):
        await tree.advance()
        walked = tree.positions - tree.prompt_positions + 1
        watch(walked, tree.covered)
        if walked >= positions:
            break
    replies = []
    for path, leaf in tree.leaves.items():
        answer = read(key, leaf.text, leaf.finish)
        pieces = tree.pieces_of(path)
        replies.append(Reply(pieces, leaf.text, answer, leaf.probability or 0, leaf.finish))
    replies.sort(key=lambda reply: -reply.probability)
    masses: dict[str, float] = defaultdict(float)
    wording: dict[str, str] = {}
    for reply in replies:
        if reply.answer is not None:
            masses[reply.answer] += reply.probability
            wording.setdefault(reply.answer, reply.text)
    # Never by the verifier: nothing is paid for a distribution.
    right = await right_answers(task, wording) if task.gradable else None
    return Distribution(
        task=task.id,
        prompt=task.prompt,
        temperature=query.sampling.temperature,
        answers=dict(sorted(masses.items(), key=lambda item: -item[1])),
        unanswered=sum(reply.probability for reply in replies if reply.answer is None),
        unexplored=tree.unexplored,
        right=right,
        positions=tree.positions - tree.prompt_positions + 1,
        replies=tuple(replies),
        bits=(query.sampling.max_tokens or 0) * math.log2(tree.vocabulary),
        setup=describe(model, [task]),
    )
