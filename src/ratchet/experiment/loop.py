"""The one loop over tasks, arms and seeds."""

import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import product
from typing import Any, Generic, NamedTuple, TypeVar

from ratchet.draws.model import Model
from ratchet.draws.spending import Amount
from ratchet.draws.totals import Tab, Total
from ratchet.errors import InputError, require_positive
from ratchet.experiment.arm import Arms, named_arms
from ratchet.experiment.fairness import guessable
from ratchet.experiment.grading import Grade, grade_all
from ratchet.experiment.hopeless import require_hope
from ratchet.experiment.plan import Plan, plan
from ratchet.experiment.runs import Paid, Runs
from ratchet.experiment.setup import describe
from ratchet.experiment.workers import OPEN_TASKS, each_task, map_tasks
from ratchet.models.function import Generate, as_model
from ratchet.runtime import jobs
from ratchet.runtime.jobs import Job, gather, on_shared_loop
from ratchet.search.limits import Budget, takes_limits
from ratchet.search.receipt import Receipt
from ratchet.search.trouble import warn_of_errors
from ratchet.tasks import load
from ratchet.tasks.asked import Asked
from ratchet.tasks.misreading import Misreadings, Read, key_warning, of_task
from ratchet.tasks.task import Task, task_list
from ratchet.verifiers.gate import OPEN, Gate

T = TypeVar("T")

LOCAL_SEARCHES = 128
logger = logging.getLogger("ratchet")


class _Done(NamedTuple, Generic[T]):
    """One task's part of a run."""

    receipts: list[Receipt]
    grades: list[Grade]
    beside: T
    grading_calls: int
    grading: Amount
    paid: Amount
    unsure: Amount


@takes_limits
def run(
    model: Model | Generate,
    tasks: str | Task | Iterable[Task],
    arms: Arms,
    *,
    seeds: int = 1,
    total_tokens: int | None = None,
    total_seconds: float | None = None,
    total_cost: float | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    **limits: float | None,
) -> Runs:
    """Search every task with every arm, under each of `seeds` seeds from `seed` on, and grade.

    `tasks` may name a file or a family. `arms` maps names to policies or to `Arm`s, or lists them.
    Arms that ask the same of the same model get the same draws, so their comparison is paired.
    An `executor`, such as Dask's, spreads the tasks over its workers.

    The limits from `calls` to `pool` are each search's, as in `rt.solve`. The totals bound the
    run's new draws; with a store, the same call goes on where it stopped.
    """
    listed = load(tasks) if isinstance(tasks, str) else tasks
    total = Total(total_tokens, total_seconds, total_cost)
    experiment = Experiment(model, arms, total, OPEN, **limits)
    return experiment.run(listed, seeds_from(seed, seeds), executor)


@takes_limits
async def arun(
    model: Model | Generate,
    tasks: str | Task | Iterable[Task],
    arms: Arms,
    *,
    seeds: int = 1,
    total_tokens: int | None = None,
    total_seconds: float | None = None,
    total_cost: float | None = None,
    seed: int = 0,
    **limits: float | None,
) -> Runs:
    """`run`, for an async program. Cancelling it stops its requests, and keeps what arrived."""
    listed = load(tasks) if isinstance(tasks, str) else tasks
    total = Total(total_tokens, total_seconds, total_cost)
    experiment = Experiment(model, arms, total, OPEN, **limits)
    runs, _ = await on_shared_loop(
        experiment.arun_beside(_nothing, listed, seeds_from(seed, seeds))
    )
    return runs


def seeds_from(seed: int, seeds: int) -> range:
    require_positive(seeds=seeds)
    return range(seed, seed + seeds)


class Experiment:
    """Arms that are ready to run, so that a mistake in one is found before anything is drawn."""

    def __init__(
        self,
        model: Model | Generate,
        arms: Arms,
        total: Total | None = None,
        gate: Gate = OPEN,
        **limits: Any,
    ) -> None:
        self.model, self.calls = as_model(model), Budget.of(**limits).calls
        self.total, self.gate = total or Total(), gate
        self.plans: dict[str, Plan] = {}
        self.models: dict[str, Model] = {}
        known = {model: self.model}  # one function is one model, whose draws its arms share
        for name, arm in named_arms(arms).items():
            source = known.setdefault(arm.model, as_model(arm.model)) if arm.model else self.model
            self.plans[name], self.models[name] = plan(name, arm, source, limits)
            if self.total.in_money and not source.prices:
                raise InputError(f"a total cost needs the prices of {source.name}")

    def run(
        self, tasks: Task | Iterable[Task], seeds: range, executor: Executor | None = None
    ) -> Runs:
        return self.run_beside(_nothing, tasks, seeds, executor)[0]

    def run_beside(
        self,
        beside: Callable[..., Job[T]],
        tasks: Task | Iterable[Task],
        seeds: range,
        executor: Executor | None = None,
    ) -> tuple[Runs, list[T]]:
        """`beside(task, *models)` runs with each task's searches, and shares their passes."""
        if executor is None:
            return jobs.run(self.arun_beside(beside, tasks, seeds))
        if self.total.bounded:
            raise InputError("an executor's workers cannot share a total; bound each search")
        listed = self._listed(tasks)
        plans = list(self.plans.values())
        job = partial(_one_task, plans=plans, seeds=seeds, beside=beside, gate=self.gate)
        found = map_tasks(
            job, list(self.models.values()), listed, "searches", executor, self._review
        )
        return self._collect(found, listed, seeds)

    async def arun_beside(
        self, beside: Callable[..., Job[T]], tasks: Task | Iterable[Task], seeds: range
    ) -> tuple[Runs, list[T]]:
        listed, plans = self._listed(tasks), list(self.plans.values())
        job = partial(
            _one_task, plans=plans, seeds=seeds, beside=beside, gate=self.gate, total=self.total
        )
        models = list(self.models.values())
        found = await each_task(job, models, listed, "searches", self._width(seeds), self._review)
        return self._collect(found, listed, seeds)

    def _review(self, first: list[_Done[Any]]) -> None:
        require_hope([receipt for done in first for receipt in done.receipts], self.plans)

    def _listed(self, tasks: Task | Iterable[Task]) -> list[Task]:
        plans = self.plans.values()
        listed = task_list(tasks, any(p.policy.verifies and not p.arm.verify for p in plans))
        for policy, task in product((p.policy for p in plans if p.policy.needs), listed):
            policy.check(task)
        return listed

    def _width(self, seeds: range) -> int | None:
        """How many tasks are open at once, where that should not be the usual number.

        Timed searches must not spend their seconds in the queue for a request, and a total should
        finish some tasks rather than begin many. Otherwise a local model wants wide batches.
        """
        places = min(model.concurrency for model in self.models.values())
        timed = any(p.budget.seconds for p in self.plans.values())
        searches = len(self.plans) * len(seeds)
        if timed or self.total.bounded:
            return max(1, places // searches) if places else None
        if all(model.is_batched for model in self.models.values()):
            return max(OPEN_TASKS, LOCAL_SEARCHES // searches)
        return None

    def _collect(
        self, found: list[_Done[T]], listed: list[Task], seeds: range
    ) -> tuple[Runs, list[T]]:
        receipts = [receipt for done in found for receipt in done.receipts]
        grades = [grade for done in found for grade in done.grades]
        setup = describe(self.model, listed, calls=self.calls, seeds=len(seeds), seed=seeds[0])
        setup["graded"] = all(task.gradable for task in listed)
        setup |= _grading(found) | guessable(self.plans, listed)
        setup |= key_warning(map(_misread, listed, found))
        setup["arms"] = {
            name: p.describe(self.models[name], listed[0]) for name, p in self.plans.items()
        }
        as_saved = json.loads(json.dumps(setup, default=str))
        asked = {task.id: Asked.of(task) for task in listed}
        paid = Paid(sum(d.paid.money for d in found), sum(d.unsure.money for d in found))
        runs = Runs(receipts, grades, as_saved, asked, None if math.isnan(paid.cost) else paid)
        warn_of_errors(receipts)
        for doubt in runs.doubts:
            logger.warning("%s", doubt)
        return runs, [done.beside for done in found]


def _misread(task: Task, done: _Done[Any]) -> Misreadings:
    drawn = (event for receipt in done.receipts for event in receipt.events if event.drawn)
    ended = (e for e in drawn if e.answer is not None or e.outcome == "unanswered")
    counts = Counter((event.text, event.answer) for event in ended)
    return of_task(task, (Read(text, answer, times) for (text, answer), times in counts.items()))


def _grading(found: list[_Done[Any]]) -> dict[str, Any]:
    said: dict[str, Any] = {}
    if calls := sum(done.grading_calls for done in found):
        said["grading calls"] = calls
    if any(done.grading.tokens for done in found):
        cost = sum(done.grading.money for done in found)
        said["grading cost"] = None if math.isnan(cost) else cost
    return said


async def _search_task(
    task: Task, models: Sequence[Model], plans: Sequence[Plan], seeds: range, gate: Gate
) -> list[Receipt]:
    """A search for every arm and seed."""
    arms = zip(plans, models, strict=True)
    searches = (p.search(model, task, seed, gate) for p, model in arms for seed in seeds)
    return await gather(searches)


async def _one_task(
    task: Task,
    *models: Model,
    plans: list[Plan],
    seeds: range,
    beside: Callable[..., Job[T]],
    gate: Gate,
    total: Total | None = None,
) -> _Done[T]:
    both: list[Job[Any]] = [_search_task(task, models, plans, seeds, gate), beside(task, *models)]
    share = Total(within=total)
    with share.in_force():
        receipts, extra = await gather(both)
        with (grading := Tab()).in_force():
            own_verifier = [p.name for p in plans if p.arm.verify]
            grades, calls = await grade_all(task, receipts, own_verifier, gate)
    return _Done(receipts, grades, extra, calls, grading.judged, share.paid, share.unsure)


async def _nothing(task: Task, *models: Model) -> None:
    """For a run with no job beside it."""
