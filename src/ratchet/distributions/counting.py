"""Finds tasks' answer distributions: by counting draws or a log, or from the token tree."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, overload

import pandas as pd

from ratchet.answers import read
from ratchet.distributions.exact import Distribution, Distributions, Reply
from ratchet.distributions.peakedness import AnswerCounts, Peakedness
from ratchet.distributions.prediction import predict
from ratchet.draws.draw import Draw, Query
from ratchet.draws.model import Model
from ratchet.errors import InputError, PromptRefused, RunError, require_positive, warn_once
from ratchet.experiment.config import describe
from ratchet.experiment.grading import graded_answers, right_answers
from ratchet.experiment.run import run
from ratchet.experiment.runs import Runs
from ratchet.experiment.workers import map_tasks
from ratchet.logs.model import Log, Logged
from ratchet.models.function import Generate, as_model
from ratchet.policies import iid, iid_cached, rejection, tree
from ratchet.policies.choosing import policy_of
from ratchet.runtime.jobs import gather
from ratchet.sampler.ranking import needs_probabilities
from ratchet.sampler.tree_model import TreeModel
from ratchet.search.limits import Budget
from ratchet.stats.intervals import mean_interval
from ratchet.tasks.misreading import MANY, MISREAD, Misreadings, Read, key_warning, of_task
from ratchet.tasks.task import Task, task_list

# Counts each task's answers: in new draws, or in a log.

CHECK_SEEDS = 4

logger = logging.getLogger("ratchet")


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
    if len(model.entries) > 1:
        raise InputError(f"peakedness is that of one model, and not of {model.described}")
    job = partial(count_answers, draws=draws, seed=seed)
    counted_tasks = map_tasks(job, [model], listed, "peakedness", executor)
    if all(t.errors == t.draws for t in counted_tasks):
        raise RunError("every draw failed; run `ratchet check` to see why")
    setup = describe(model, listed, draws=draws, seed=seed)
    found = Peakedness(counted_tasks, setup | key_warning(t.misread for t in counted_tasks))
    if found.warning:
        logger.warning("%s", found.warning)
    if predict is None:
        return found
    arms = [iid, rejection, tree] if isinstance(model, TreeModel) else [iid, rejection]
    runs = run(
        model, listed, arms, calls=predict, seeds=CHECK_SEEDS, seed=seed + 1, executor=executor
    )
    return replace(found, prediction=_check(found, runs, predict))


async def count_answers(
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
        if finish == "stop":
            ended.append(Read(text, answer, times))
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
    counted_tasks = [
        _logged_counts(task, samples, graded) for task, samples in sorted(log.tasks.items())
    ]
    return Peakedness(counted_tasks, setup)


def _logged_counts(task: str, samples: Sequence[Logged], graded: bool) -> AnswerCounts:
    counts: Counter[str] = Counter()
    unanswered: Counter[str] = Counter()
    right, solved, distinct = set(), 0, Counter(samples)
    for sample, times in distinct.items():
        solved += times * bool(sample.correct)
        if sample.answer is None:
            unanswered[sample.finish] += times
            continue
        counts[sample.answer] += times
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


# Computes a model's answer distribution from the token tree, rather than sampling it.

MASS, POSITIONS = 0.99, 256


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
    about_key = key_warning((misread_in(by_id[d.task], d) for d in found), fewest=MANY * len(found))
    if about_key:
        logger.warning("%s", about_key[MISREAD])
    if isinstance(tasks, Task) and not temperatures:
        return replace(found[0], setup=found[0].setup | about_key)
    setup = describe(model, listed, mass=mass, positions=positions, temperatures=heats)
    return Distributions(found, setup | about_key)


def misread_in(task: Task, found: Distribution) -> Misreadings:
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
    return replace(
        await of_replies(task, query, replies),
        unexplored=tree.unexplored,
        positions=tree.positions - tree.prompt_positions + 1,
        bits=(query.sampling.max_tokens or 0) * math.log2(tree.vocabulary),
        setup=describe(model, [task]),
    )


async def of_replies(task: Task, query: Query, found: Iterable[Reply]) -> Distribution:
    """As if these were all the replies that there are."""
    replies = sorted(found, key=lambda reply: -reply.probability)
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
        unexplored=0,
        right=right,
        replies=tuple(replies),
    )
