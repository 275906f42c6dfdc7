"""The one loop over tasks, arms and seeds."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any

from ratchet.draws.draw import digest
from ratchet.draws.model import Model
from ratchet.draws.payments import new_total, resume
from ratchet.draws.spending import money
from ratchet.draws.totals import RUN_OUT_OF_MONEY, Spent, Total, run_total
from ratchet.errors import InputError, require_positive
from ratchet.experiment.compared import PARTIAL, guessable
from ratchet.experiment.hopeless import (
    FIRST_TASKS,
    LONG_RUN,
    NEARLY_ALL,
    TASKS_FOR_ERRORS,
    FirstSteps,
    require_few_errors,
    require_hope,
)
from ratchet.experiment.line import Line
from ratchet.experiment.one_task import Done, Gating, Seats, one_task, queued_task
from ratchet.experiment.plan import Arms, Plan, named_arms, plan
from ratchet.experiment.queue import Queue, Seat, serve
from ratchet.experiment.runs import ONLY_JUDGED, WAITING_ROWS, Paid, Runs
from ratchet.experiment.setup import describe
from ratchet.experiment.sharing import (
    LastCalls,
    Stakes,
    about_sharing,
    line_for,
    require_total,
    stakes_of,
)
from ratchet.experiment.workers import (
    OPEN_TASKS,
    drawing_on,
    each_task,
    entries_of,
    map_tasks,
    usual_width,
    verdicts_of,
)
from ratchet.models.function import FunctionModel, Generate, as_model
from ratchet.policies.choosing import require_fit
from ratchet.runtime import jobs
from ratchet.runtime.jobs import on_shared_loop
from ratchet.search.certificate import Conditions, as_json
from ratchet.search.limits import Budget, takes_limits
from ratchet.search.receipt import Receipt
from ratchet.search.trouble import warn_of_errors
from ratchet.tasks import Source, as_tasks
from ratchet.tasks.misreading import Misreadings, Read, key_warning, of_task
from ratchet.tasks.task import Asked, Task, task_list
from ratchet.verifiers.costly import Costly, is_priced
from ratchet.verifiers.fallible import only_judges
from ratchet.verifiers.review import Review, review_in
from ratchet.verifiers.verdict import Verifier, found_in

LOCAL_SEARCHES, REMOTE_SEARCHES = 128, 512
SAMPLED_TASKS = 500
"""The settings that a run's tasks have in common are read off so many of them."""
NOTABLE = 0.05
"""The share of a total that may go on trials and discarded replies without a warning."""
PAID_BEFORE = (
    "earlier starts of this run may have paid %s for requests that failed or were discarded, and "
    "that counts towards its total; a larger total goes further"
)
logger = logging.getLogger("ratchet")

Tasks = Source | Task
Finished = dict[int, Done]
"""The tasks that have finished, by the order in which they began."""


@takes_limits
def run(
    model: Model | Generate,
    tasks: Tasks,
    arms: Arms,
    *,
    seeds: int = 1,
    total_calls: int | None = None,
    total_tokens: int | None = None,
    total_seconds: float | None = None,
    total_cost: float | None = None,
    stakes: Stakes | None = None,
    no_worse: float | None = None,
    stop_early: bool = False,
    seed: int = 0,
    executor: Executor | None = None,
    **limits: Any,
) -> Runs:
    """Search every task with every arm, under each of `seeds` seeds from `seed` on, and grade.

    `tasks` are `Task`s, or whatever `rt.tasks.load` takes. `arms` maps names to policies or to
    `Arm`s, or lists them. Arms that ask the same of the same model get the same draws, so their
    comparison is paired. An `executor`, such as Dask's, spreads the work over its workers.

    The limits from `calls` to `lead` are each search's, as in `rt.solve`. Each arm and seed has
    `total_calls` of its own. They go to the replies with the highest chance times their task's
    stake, which is 1 unless `stakes` has its id, or in turns while that does better. The other
    totals bound the whole run, and are spread over the tasks too. Stored draws count towards the
    money and the tokens, so the same call never pays them twice, and a larger total goes further.

    With `no_worse`, the run is a gate on its second arm, or on the one named "new" or "A", and its
    `primary` has the verdict. With `stop_early` it ends as soon as that is clear.

    An error about one request ends one search. If the whole run stops, the exception's `runs` has
    the tasks that finished, marked as `partial`, or is None if none did.
    """
    total = new_total(total_tokens, total_seconds, total_cost)
    listed = task_list(as_tasks(tasks))
    experiment = Experiment(model, arms, total, total_calls, stakes, listed[0].verify, **limits)
    experiment.gating = Gating.of(list(experiment.plans), no_worse, stop_early, bool(total_calls))
    return experiment.run(listed, seeds_from(seed, seeds), executor)


@takes_limits
async def arun(
    model: Model | Generate,
    tasks: Tasks,
    arms: Arms,
    *,
    seeds: int = 1,
    total_calls: int | None = None,
    total_tokens: int | None = None,
    total_seconds: float | None = None,
    total_cost: float | None = None,
    stakes: Stakes | None = None,
    no_worse: float | None = None,
    stop_early: bool = False,
    seed: int = 0,
    **limits: Any,
) -> Runs:
    """`run`, for an async program. Cancelling it stops its requests, and keeps what arrived."""
    total = new_total(total_tokens, total_seconds, total_cost)
    listed = task_list(as_tasks(tasks))
    experiment = Experiment(model, arms, total, total_calls, stakes, listed[0].verify, **limits)
    experiment.gating = Gating.of(list(experiment.plans), no_worse, stop_early, bool(total_calls))
    return await on_shared_loop(experiment.arun(listed, seeds_from(seed, seeds)))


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
        total_calls: int | None = None,
        stakes: Stakes | None = None,
        verify: Verifier | None = None,
        **limits: Any,
    ) -> None:
        """`verify` is the tasks' verifier, which the default policy has to suit."""
        require_positive(total_calls=total_calls)
        self._of_function: dict[Generate, Model] = {}
        self.model, self.total, self.stakes = self._shared(model), total or new_total(), stakes
        self.total_calls = total_calls and int(total_calls)
        self.calls = Budget.of(self.total_calls, **limits).limits()["calls"]
        self.gating: Gating | None = None
        self.waiting: dict[str, int] = {}
        """By sheet, the replies that wait for a person's review."""
        self.plans: dict[str, Plan] = {}
        self.models: dict[str, Model] = {}
        for name, arm in named_arms(arms).items():
            source = self._shared(arm.model) if arm.model else self.model
            self.plans[name], self.models[name] = plan(
                name, arm, source, limits, self.total_calls, verify
            )
        for entry in entries_of(self.models.values()):
            entry.token_limit.restart()

    def _shared(self, given: object) -> Model:
        """One plain function is one model, whose draws its arms share, in a cascade or not."""

        def first(entry: Model) -> Model:
            if isinstance(entry, FunctionModel) and entry.is_plain:
                return self._of_function.setdefault(entry.function, entry)
            return entry

        return as_model(given).mapped(first)

    def run(
        self, tasks: Task | Iterable[Task], seeds: range, executor: Executor | None = None
    ) -> Runs:
        listed, found = self.listed(tasks), Finished()
        with self._keeping_finished(found, listed, seeds):
            is_limited = self._needs_queue(listed) or run_total().in_money
            if executor is None or is_limited or self._remembers_here(listed):
                jobs.run(self._here(listed, seeds, found, executor))
            else:
                job = partial(one_task, plans=list(self.plans.values()), seeds=seeds)
                models = list(self.models.values())
                for batch in self._batches(listed, seeds, found):
                    map_tasks(job, models, batch, "searches", executor, self._keeper(found, batch))
        return self._collect(found, listed, seeds)

    async def arun(self, tasks: Iterable[Task], seeds: range) -> Runs:
        listed, found = self.listed(tasks), Finished()
        with self._keeping_finished(found, listed, seeds):
            await self._here(listed, seeds, found)
        return self._collect(found, listed, seeds)

    def search(self, arm: str, tasks: list[Task], seed: int) -> list[Receipt]:
        """Search these tasks with one arm and seed, and return a receipt for each, in order.

        The tasks share the arm's total of calls, if it has one. Unlike `run`, this does not check
        the tasks, fail fast, grade or warn, so that a replay can call it for many small batches.
        """
        each, model = self.plans[arm], self.models[arm]
        if not self.total_calls:
            return jobs.run(jobs.gather(each.search(model, task, seed) for task in tasks))
        stakes = stakes_of(self.stakes, [task.id for task in tasks])
        asked = [(model, task) for task in tasks]
        return jobs.run(serve(line_for(each, model), each, asked, stakes, seed))

    def _batches(self, listed: list[Task], seeds: range, found: Finished) -> Iterator[list[Task]]:
        """All the tasks at once, unless a gate watches what is `found`."""
        for batch in self.gating.batches(listed, seeds[0]) if self.gating else [listed]:
            if (
                self.gating
                and found
                and self.gating.has_seen_enough([found[i] for i in sorted(found)])
            ):
                return
            yield batch

    @contextmanager
    def _keeping_finished(
        self, found: Finished, listed: list[Task], seeds: range
    ) -> Iterator[None]:
        """Whatever stops the run gets the tasks that finished, as its `runs`."""
        try:
            yield
            receipts = _receipts(found, found)
            require_few_errors(receipts, share=1)
            if not self.total.in_money and any(r.stop_reason == RUN_OUT_OF_MONEY for r in receipts):
                raise Spent(RUN_OUT_OF_MONEY)  # by a `CostLimit` around this run
        except BaseException as error:
            stopped: Any = error
            stopped.runs = self._collect(found, listed, seeds, is_stopped=True) if found else None
            raise

    def _keeper(
        self, found: Finished, batch: list[Task], is_queued: bool = False
    ) -> Callable[[int, Done], None]:
        """Return what keeps a batch's results. It stops a run whose first tasks show no hope."""
        start = len(found)
        first, many = range(start, start + min(FIRST_TASKS, len(batch))), range(TASKS_FOR_ERRORS)

        def keep(index: int, done: Done) -> None:
            found[start + index] = done
            if index < len(first) and not is_queued and found.keys() >= {*first}:
                require_hope(_receipts(found, first), self.plans)
            if index in many and len(batch) >= LONG_RUN and found.keys() >= {*many}:
                require_few_errors(_receipts(found, many), NEARLY_ALL)

        return keep

    async def _here(
        self,
        listed: list[Task],
        seeds: range,
        found: Finished,
        executor: Executor | None = None,
    ) -> None:
        """Every search runs in this process. An `executor`'s workers only draw for them."""
        stakes = stakes_of(self.stakes, [task.id for task in listed])
        if self.total.limits_spending:
            await self._resume(listed, seeds)
        for batch in self._batches(listed, seeds, found):
            await self._search(batch, seeds, stakes, executor, found)

    async def _resume(self, listed: list[Task], seeds: range) -> None:
        """Charge the total with what earlier starts of this same run have paid."""
        models = list(self.models.values())
        for model in models:
            await model.tie_store()
        ordered = sorted(listed, key=lambda task: task.transcript)
        run = digest([task.transcript for task in ordered], [*seeds], self._conditions(ordered))
        resume(self.total, verdicts_of(models).store, run)

    def _conditions(self, listed: list[Task]) -> dict[str, Conditions]:
        some = listed[:: math.ceil(len(listed) / SAMPLED_TASKS)]
        return {name: p.conditions(self.models[name], some) for name, p in self.plans.items()}

    async def _search(
        self,
        listed: list[Task],
        seeds: range,
        stakes: Mapping[str, float],
        executor: Executor | None,
        found: Finished,
    ) -> None:
        """Search these tasks, and add each to `found` as it finishes."""
        plans, models = list(self.plans.values()), list(self.models.values())
        width = REMOTE_SEARCHES if executor else self._width(seeds)
        if not (executor or self._needs_queue(listed)):
            job = partial(one_task, plans=plans, seeds=seeds, total=self.total)
            await each_task(job, models, listed, "searches", width, self._keeper(found, listed))
            return

        first = FirstSteps(len(listed), gives_up=all(p.budget.gives_up for p in plans))
        queue = Queue(self.total, width * len(plans) * len(seeds), first)
        lines = {(p.name, s): line_for(p, self.models[p.name]) for p in plans for s in seeds}
        seats = {task.id: self._seats(queue, lines, task, stakes[task.id]) for task in listed}
        job = partial(queued_task, plans=plans, queue=queue, seats=seats)
        keep = self._keeper(found, listed, is_queued=True)
        try:
            with queue.reviewing(), drawing_on(executor, entries_of(models)):
                batch = await each_task(job, models, listed, "searches", len(listed), keep)
        finally:
            for done in found.values() if self.total_calls else ():
                done.receipts[:] = [lines[r.arm, r.seed].numbered(r) for r in done.receipts]
        require_hope([r for done in batch for r in done.receipts if r.events], self.plans)
        self.waiting = queue.waiting

    def _seats(
        self, queue: Queue, lines: dict[tuple[str, int], Line], task: Task, stake: float
    ) -> Seats:
        asked = {arm: plan.task_for(task) for arm, plan in self.plans.items()}
        return {
            (arm, seed): Seat(queue, line, self.models[arm], asked[arm], stake)
            for (arm, seed), line in lines.items()
        }

    def _needs_queue(self, listed: list[Task]) -> bool:
        return bool(self.total_calls or self.total.bounded or self._reviews(listed))

    def _verifiers(self, listed: list[Task]) -> list[Verifier]:
        of_tasks = (check for task in listed for check in (task.verify, task.grade))
        return list(filter(None, [*(p.arm.verify for p in self.plans.values()), *of_tasks]))

    def _remembers_here(self, listed: list[Task]) -> bool:
        """Whether a costly verifier's verdicts are in memory alone, where workers lose them."""
        has_store = any(model.folder for model in self.models.values())
        costly = (found_in(verifier, Costly) for verifier in self._verifiers(listed))
        return any(each and not (each.name and has_store) for each in costly)

    def _reviews(self, listed: list[Task]) -> set[Review]:
        return set(filter(None, map(review_in, self._verifiers(listed))))

    def listed(self, tasks: Task | Iterable[Task]) -> list[Task]:
        """Once all that they need is known to be there."""
        plans = self.plans.values()
        listed = task_list(tasks, any(p.policy.verifies and not p.arm.verify for p in plans))
        for certificate in (p.budget.certificate for p in plans if not self.model.is_log):
            listed = [*map(certificate.keyed, listed)] if certificate else listed
        for policy, task in product((p.policy for p in plans if p.policy.needs), listed):
            policy.check(task)
        for each, task in product(plans, listed):
            require_fit(each.policy, each.budget, each.arm.verify or task.verify)
        for name, each in self.plans.items():
            each.require_certified(self.models[name], listed[0])
        for review in self._reviews(listed):
            review.refresh()
        require_total(self.stakes, has_total=self._needs_queue(listed))
        if self.total.in_money:
            self._require_prices(listed)
        return listed

    def _require_prices(self, listed: list[Task]) -> None:
        """A local model is free, if there is a verifier to spend the money on."""
        is_for_verifier = any(map(is_priced, self._verifiers(listed)))
        for model in entries_of(self.models.values()):
            if not model.prices and (model.billed or not is_for_verifier):
                raise InputError(f"a total cost needs the prices of {model.name}")

    def _width(self, seeds: range) -> int:
        """How many tasks are at work at once.

        Timed searches must not spend their seconds in the queue for a request. Otherwise a local
        model wants wide batches.
        """
        models, searches = list(self.models.values()), len(self.plans) * len(seeds)
        places = min(model.concurrency for model in models)
        if places and any(p.budget.seconds for p in self.plans.values()):
            return max(1, places // searches)
        if all(model.is_batched for model in models):
            return max(OPEN_TASKS, LOCAL_SEARCHES // searches)
        return usual_width(models)

    def _collect(
        self,
        finished: Finished,
        listed: list[Task],
        seeds: range,
        is_stopped: bool = False,
    ) -> Runs:
        planned, by_task = len(listed), {done.receipts[0].task: done for done in finished.values()}
        listed = [task for task in listed if task.id in by_task]
        found = [by_task[task.id] for task in listed]
        receipts = [receipt for done in found for receipt in done.receipts]
        grades = [grade for done in found for grade in done.grades]
        setup = describe(self.model, listed, calls=self.calls, seeds=len(seeds), seed=seeds[0])
        setup["graded"] = all(task.gradable for task in listed)
        if any(not task.gradable and only_judges(task.verify) for task in listed):
            setup[ONLY_JUDGED] = True
        setup |= _grading(found) | guessable(self.plans, listed)
        last_calls = LastCalls()
        for arm, seed in product(self.plans.values(), seeds) if self.total_calls else ():
            last_calls.add(arm, [r for r in receipts if (r.arm, r.seed) == (arm.name, seed)])
        setup |= about_sharing(self.total_calls, self.stakes, last_calls)
        setup |= {WAITING_ROWS: self.waiting} if self.waiting else {}
        setup |= self.gating.described(len(listed), planned) if self.gating else {}
        setup |= {PARTIAL: planned} if is_stopped and len(listed) < planned else {}
        setup |= key_warning(map(_misread, listed, found), is_named=not listed[0]._suited)
        setup["arms"] = {
            name: p.describe(self.models[name], listed[0]) for name, p in self.plans.items()
        }
        as_saved = as_json(setup)
        asked = {task.id: Asked.of(task) for task in listed}
        paid = Paid(sum(d.paid.money for d in found), sum(d.unsure.money for d in found))
        if is_stopped:
            # The total also counts unfinished tasks, but misses tasks that ran on an executor.
            paid = Paid(*map(max, paid, (self.total.paid.money, self.total.unsure.money)))
        conditions = self._conditions(listed)
        runs = Runs(
            receipts, grades, as_saved, asked, conditions, None if math.isnan(paid.cost) else paid
        )
        if (lost := self.total.prepaid.money) > NOTABLE * self.total.size[1]:
            logger.warning(PAID_BEFORE, money(lost))
        warn_of_errors(receipts)
        for doubt in runs.doubts:
            logger.warning("%s", doubt)
        return runs


def _receipts(found: Finished, indices: Iterable[int]) -> list[Receipt]:
    return [receipt for index in sorted(indices) for receipt in found[index].receipts]


def _misread(task: Task, done: Done) -> Misreadings:
    drawn = (event for receipt in done.receipts for event in receipt.events if event.drawn)
    ended = (e for e in drawn if e.answer is not None or e.outcome == "unanswered")
    counts = Counter((event.text, event.answer) for event in ended)
    return of_task(task, (Read(text, answer, times) for (text, answer), times in counts.items()))


def _grading(found: list[Done]) -> dict[str, Any]:
    said: dict[str, Any] = {}
    if calls := sum(done.grading_calls for done in found):
        said["grading calls"] = calls
    if any(any(done.grading) for done in found):
        cost = sum(done.grading.money for done in found)
        said["grading cost"] = None if math.isnan(cost) else cost
    return said
