"""How often a model repeats itself."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import pandas as pd

from ratchet.answers.key import read
from ratchet.draws.draw import Draw
from ratchet.draws.model import Model
from ratchet.errors import InputError, PromptRefused, require_positive, warn_once
from ratchet.experiment.grading import graded_answers
from ratchet.experiment.loop import run
from ratchet.experiment.result import Result, describe, records
from ratchet.experiment.runs import Runs
from ratchet.experiment.workers import map_tasks
from ratchet.logs.labelling import Logged
from ratchet.logs.log import Log
from ratchet.models.function import Generate, as_model
from ratchet.policies import iid, iid_cached, rejection, tree
from ratchet.policies.lookup import policy_of
from ratchet.runtime.jobs import gather
from ratchet.sampler.tree_model import TreeModel
from ratchet.search.limits import Budget
from ratchet.stats import estimators
from ratchet.stats.intervals import Estimate, mean_interval, steady
from ratchet.studies.distributions.exact import Distribution, Distributions
from ratchet.studies.distributions.prediction import predict
from ratchet.tasks.misreading import Misreadings, Read, key_warning, of_task
from ratchet.tasks.task import Task, task_list

BEST_OF = 8
CHECK_SEEDS = 4
logger = logging.getLogger("ratchet")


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
    def graded(self) -> int:
        """Draws that are known to be right or not."""
        return self.draws - sum(self.counts[answer] for answer in self.ungraded)


@dataclass(frozen=True, repr=False)
class Peakedness(Result):
    """Indices are over the draws that have an answer, and are averaged over tasks."""

    tasks: list[AnswerCounts]
    setup: dict[str, Any]
    prediction: pd.DataFrame | None = None
    """Distinct answers that each policy verifies: predicted from these draws, seen on others."""

    @cached_property
    def herfindahl(self) -> Estimate | None:
        return _average(estimators.herfindahl(t.counts.values()) for t in self.tasks)

    @cached_property
    def plug_in(self) -> Estimate | None:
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
        return "; ".join(filter(None, [super().warning, self._about_draws])) or None

    @property
    def _about_draws(self) -> str | None:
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
                "no_answer": t.draws - sum(t.counts.values()),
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
        waste = self.waste(n)
        wasted = "" if waste is None else f"{waste:.0%} of its calls repeat a refuted answer. "
        return (
            f"Best-of-{n} is best-of-{self.distinct(n).value:.1f} over {len(self.tasks)} tasks, "
            f"counting repeats of right answers, which waste nothing. {wasted}"
            f"Two draws agree with probability {index.value:.2f} "
            f"(95% interval {index.low:.2f} to {index.high:.2f})."
        )

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        named = {
            "unbiased": self.herfindahl,
            "plug-in": self.plug_in,
            "among wrong answers": self.among_wrong,
        }
        indices = pd.DataFrame(
            {"estimator": name, **found._asdict()} for name, found in named.items() if found
        )
        tables = {"Herfindahl index": indices, "Tasks": self.frame}
        if self.prediction is not None:
            tables["Distinct answers verified"] = self.prediction
        return tables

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


def peakedness(
    model: Model | Generate,
    tasks: Task | Iterable[Task],
    *,
    draws: int = 32,
    seed: int = 0,
    predict: int | None = None,
    executor: Executor | None = None,
) -> Peakedness:
    """Draw each task many times, and count the answers.

    With `predict`, these draws alone predict how many distinct answers each policy will verify
    in that many calls, and searches under other seeds then check the prediction.
    """
    require_positive(draws=draws, predict=predict)
    model, listed = as_model(model), task_list(tasks, checkable=predict is not None)
    job = partial(tally, draws=draws, seed=seed)
    tallies = map_tasks(job, [model], listed, "peakedness", executor)
    if all(t.errors == t.draws for t in tallies):
        raise InputError("every draw failed; run `ratchet check` to see why")
    setup = describe(model, listed, draws=draws, seed=seed)
    found = Peakedness(tallies, setup | key_warning(t.misread for t in tallies))
    if found.warning:
        logger.warning("%s", found.warning)
    if predict is None:
        return found
    arms = [iid, rejection, tree] if isinstance(model, TreeModel) else [iid, rejection]
    runs = run(
        model, listed, arms, calls=predict, seeds=CHECK_SEEDS, seed=seed + 1, executor=executor
    )
    return replace(found, prediction=_check(found, runs, predict))


async def tally(
    task: Task, model: Model, draws: int, seed: int, temperature: float | None = None
) -> AnswerCounts:
    query = model.query(task, temperature=temperature)
    try:
        drawn = await gather(model.draw(query, seed, index) for index in range(draws))
    except PromptRefused as error:
        warn_once(f"task {task.id!r:.60} has only errors: {error}")
        drawn = [Draw(str(error), "error")] * draws
    key = task.search_reader
    replies = Counter((draw.text, draw.finish) for draw in drawn)
    counts: Counter[str] = Counter()
    unanswered: Counter[str] = Counter()
    wording: dict[str, str] = {}
    ended = []
    for (text, finish), times in replies.items():
        answer = read(key, text, finish)
        ended += [Read(text, answer, times)] if finish == "stop" else []
        if answer is None:
            unanswered[finish] += times
        else:
            counts[answer] += times
            wording.setdefault(answer, text)
    graded = await graded_answers(task, wording) if task.checkable else {}
    right = frozenset(filter(graded.get, graded)) if task.checkable else None
    return AnswerCounts(
        id=task.id,
        counts=dict(counts.most_common()),
        draws=draws,
        right=right,
        solved=sum(counts[answer] for answer in right or ()),
        truncated=unanswered["length"],
        errors=unanswered["error"],
        identical=len(replies) == 1,
        ungraded=frozenset(answer for answer, truth in graded.items() if truth is None),
        misread=of_task(task, ended),
    )


def _check(pilot: Peakedness, runs: Runs, calls: int) -> pd.DataFrame:
    # i.i.d. meets a new answer exactly when iid-cached makes a call.
    counted_by = iid_cached, rejection, tree
    rows = []
    for arm, policy in zip(runs.arms, map(policy_of, counted_by), strict=False):
        curves = [predict(d, policy, Budget.of(calls=calls)) for d in pilot.estimated]
        predicted = pd.Series([curve["verifier_calls"].iloc[-1] for curve in curves])
        observed = runs.by_task(arm)["distinct"].reset_index(drop=True)
        gap = mean_interval(observed - predicted, 1 - calls - 1e-9, calls - 1)
        agrees = gap.low <= 0 <= gap.high
        rows.append((arm, calls, predicted.mean(), observed.mean(), gap.low, gap.high, agrees))
    columns = ["arm", "calls", "predicted", "observed", "gap_low", "gap_high", "agrees"]
    return pd.DataFrame(rows, columns=columns)


def of_log(log: Log, setup: dict[str, Any]) -> Peakedness:
    graded = log.verifier is not None
    tallies = [_tally(task, samples, graded) for task, samples in sorted(log.tasks.items())]
    return Peakedness(tallies, setup)


def _tally(task: str, samples: Sequence[Logged], graded: bool) -> AnswerCounts:
    counts: dict[str, int] = {}
    unanswered: Counter[str] = Counter()
    right, solved, distinct = set(), 0, Counter(samples)
    for sample, times in distinct.items():
        solved += times * bool(sample.correct)
        if sample.answer is None:
            unanswered[sample.finish] += times
            continue
        counts[sample.answer] = counts.get(sample.answer, 0) + times
        if sample.correct:
            right.add(sample.answer)
    decided = {sample.answer for sample in distinct if sample.correct is not None}
    return AnswerCounts(
        id=task,
        counts=dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))),
        draws=len(samples),
        right=frozenset(right) if graded else None,
        solved=solved,
        truncated=unanswered["length"],
        errors=unanswered["error"],
        identical=len({sample.text for sample in distinct}) == 1,
        ungraded=frozenset(counts.keys() - decided if graded else ()),
    )
