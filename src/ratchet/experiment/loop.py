"""The one loop over tasks, arms and seeds."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, TypeVar

from ratchet.errors import require_positive
from ratchet.experiment.arm import Arms, named_arms
from ratchet.experiment.grading import Grade, grade_all
from ratchet.experiment.plan import Plan, plan
from ratchet.experiment.result import describe
from ratchet.experiment.runs import Runs
from ratchet.experiment.workers import map_tasks
from ratchet.jobs import Job, gather
from ratchet.models.function import Generate, as_model
from ratchet.models.model import Model
from ratchet.search.receipt import Receipt
from ratchet.search.telemetry import mixed_verdicts, warn_of_errors
from ratchet.tasks import load
from ratchet.tasks.task import Task, task_list

T = TypeVar("T")
logger = logging.getLogger("ratchet")


def run(
    model: Model | Generate,
    tasks: str | Task | Iterable[Task],
    arms: Arms,
    *,
    calls: int = 6,
    seeds: int = 1,
    generations: int | None = None,
    confirm: int = 1,
    seed: int = 0,
    executor: Executor | None = None,
) -> Runs:
    """Search every task with every arm, under each of `seeds` seeds from `seed` on, and grade.

    `tasks` may name a file or a family. `arms` maps names to policies or to `Arm`s, or lists them.
    Arms that ask the same of the same model get the same draws, so their comparison is paired.
    An `executor`, such as Dask's, spreads the tasks over its workers.
    """
    listed = load(tasks) if isinstance(tasks, str) else tasks
    experiment = Experiment(model, arms, calls=calls, generations=generations, confirm=confirm)
    return experiment.run(listed, seeds_from(seed, seeds), executor)


def seeds_from(seed: int, seeds: int) -> range:
    require_positive(seeds=seeds)
    return range(seed, seed + seeds)


class Experiment:
    """Arms that are ready to run, so that a mistake in one is found before anything is drawn."""

    def __init__(
        self,
        model: Model | Generate,
        arms: Arms,
        *,
        calls: int,
        generations: int | None = None,
        confirm: int = 1,
    ) -> None:
        self.model, self.calls = as_model(model), calls
        self.plans: dict[str, Plan] = {}
        self.models: dict[str, Model] = {}
        known = {model: self.model}  # one function is one model, whose draws its arms share
        for name, arm in named_arms(arms).items():
            source = known.setdefault(arm.model, as_model(arm.model)) if arm.model else self.model
            self.plans[name], self.models[name] = plan(
                name, arm, source, calls, generations, confirm
            )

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
        plans = list(self.plans.values())
        listed = task_list(tasks, any(p.policy.verifies and not p.arm.verify for p in plans))
        job = partial(_one_task, plans=plans, seeds=seeds, beside=beside)
        found = map_tasks(job, list(self.models.values()), listed, "searches", executor)
        receipts = [receipt for searched, _, _ in found for receipt in searched]
        grades = [grade for _, graded, _ in found for grade in graded]
        warn_of_errors(receipts)
        if mixed := mixed_verdicts(r for r in receipts if not self.plans[r.arm].arm.verify):
            logger.warning("%s", mixed)
        setup = describe(self.model, listed, calls=self.calls, seeds=len(seeds), seed=seeds[0])
        setup["graded"] = all(task.gradable for task in listed)
        setup["arms"] = {name: p.describe(self.models[name]) for name, p in self.plans.items()}
        as_saved = json.loads(json.dumps(setup, default=str))
        return Runs(receipts, grades, as_saved), [extra for _, _, extra in found]


async def search_task(
    task: Task, models: Sequence[Model], plans: Sequence[Plan], seeds: range, width: int | None
) -> list[Receipt]:
    """A search for every arm and seed."""
    arms = zip(plans, models, strict=True)
    return await gather((p.search(model, task, seed) for p, model in arms for seed in seeds), width)


async def _one_task(
    task: Task, *models: Model, plans: list[Plan], seeds: range, beside: Callable[..., Job[T]]
) -> tuple[list[Receipt], list[Grade], T]:
    jobs: list[Job[Any]] = [search_task(task, models, plans, seeds, None), beside(task, *models)]
    receipts, extra = await gather(jobs)
    own_verifier = [p.name for p in plans if p.arm.verify]
    return receipts, await grade_all(task, receipts, own_verifier), extra


async def _nothing(task: Task, *models: Model) -> None:
    """For a run with no job beside it."""
