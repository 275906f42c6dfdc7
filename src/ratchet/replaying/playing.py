"""Plays a log's samples to each arm, in many orders. It keeps rows, and few receipts."""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import islice, product
from typing import Any

from ratchet.display.browser import Graded
from ratchet.experiment.grading import Grade, grade
from ratchet.experiment.outcomes import Outcome, outcome
from ratchet.experiment.plan import Plan
from ratchet.experiment.queue import serve
from ratchet.experiment.sharing import LastCalls, line_for
from ratchet.logs.labelling import Logged
from ratchet.logs.log import Log
from ratchet.logs.playback import (
    Order,
    Playback,
    Shuffler,
    alike_tasks,
    in_standard_order,
    pattern,
    shuffled_alike,
)
from ratchet.policies.choosing import BUILT_IN
from ratchet.policies.policy import Policy
from ratchet.runtime.jobs import run
from ratchet.search.receipt import Receipt
from ratchet.search.trouble import warn_of_errors
from ratchet.tasks.task import Task

# Some searches of a replay, kept so that a reader can see them. All would not fit in memory.

MOST_TASKS = 300
"""Of those on which two arms differ, and of the others."""

Played = list[tuple[Receipt, Grade]]


class Examples:
    """One order of each task: if possible, one that shows why arm `a` or arm `b` led on it."""

    def __init__(self, a: str | None, b: str | None) -> None:
        self._signs = {a: 1, b: -1}
        self._kept = Counter[bool]()
        self._by_task: dict[str, Callable[[], Played]] = {}

    def offer(
        self, tasks: Sequence[str], rows: Sequence[Outcome], play: Callable[[str, int], Played]
    ) -> None:
        """`rows` hold for each of these tasks. `play` is called only if a page is made."""
        gaps = Counter[int]()
        for row in rows:
            gaps[row.seed] += self._signs.get(row.arm, 0) * bool(row.solved)
        lead = gaps.total()
        seed = max(gaps, key=lambda seed: gaps[seed] * lead)
        for task in tasks[: MOST_TASKS - self._kept[bool(lead)]]:
            self._kept[bool(lead)] += 1
            self._by_task[task] = partial(play, task, seed)

    @cached_property
    def graded(self) -> list[Graded]:
        return [
            Graded(receipt.arm, receipt, None if given.ungraded else given.solved, None)
            for task in sorted(self._by_task)
            for receipt, given in self._by_task[task]()
        ]


# Plays each task alone.

SEARCHES, MAX_ORDERS = 5000, 200
"""Shuffled orders are shared out among the tasks: at least one each, and about this many in all."""


class _Endings:
    """How blind searches ended, in a trie of the patterns of the samples that they drew."""

    def __init__(self) -> None:
        self._trie: dict[Hashable, Any] = {}

    def find(self, arm: str, order: Order) -> Outcome | None:
        node = self._trie.get((arm, len(order)))
        for step in pattern(order):
            if not isinstance(node, dict):
                break
            node = node.get(step)
        return node

    def add(self, order: Order, row: Outcome) -> None:
        *steps, last = (row.arm, len(order)), *islice(pattern(order), row.generations)
        node = self._trie
        for step in steps:
            node = node.setdefault(step, {})
        node[last] = row


class Playing:
    """Policies are blind if they never read a reply. Samples of one pattern then fare alike."""

    def __init__(
        self,
        log: Log,
        task_of: Callable[[str], Task],
        plans: Sequence[Plan],
        shuffler: Shuffler | None,
        examples: Examples,
    ) -> None:
        self.log, self.task_of = log, task_of
        self._plans_for = cache(partial(for_samples, plans))
        self.shuffler, self.examples = shuffler, examples
        self.is_blind = not log.has_tokens and all(_is_blind(plan.policy, log) for plan in plans)
        self.alike: dict[str, list[str]] = {}
        """The tasks that each played task stands for."""
        if log.verifier and self.is_blind:
            self.alike = alike_tasks(log, ordered=shuffler is None)
        elif log.verifier:
            self.alike = {task: [task] for task in sorted(log.tasks)}
        self.rows: list[Outcome] = []
        self.weights: list[float] = []
        """Each row's share of its task and arm."""
        self._endings = _Endings()
        self._failed: list[Receipt] = []

    async def play(self) -> None:
        for task, group in self.alike.items():
            orders, shares = self._orders(task, len(group))
            rows, played = await self._search(task, orders)
            self.rows += rows
            self.weights += [shares[row.seed] for row in rows]
            if self.is_blind:
                self.examples.offer(group, rows, partial(self._again, task, orders))
            else:  # a user's policy or reward may cost money, so it is not run again
                self.examples.offer(group, rows, partial(_under_seed, played))
        warn_of_errors(self._failed)

    def _orders(self, task: str, standing_for: int) -> tuple[list[Order], list[float]]:
        samples = self.log.tasks[task]
        if self.shuffler is None:
            return [list(samples)], [1.0]
        fair_share = SEARCHES * standing_for // len(self.log.tasks)
        count = min(MAX_ORDERS * standing_for, max(fair_share, min(2, standing_for)))
        return self.shuffler.orders(task, in_standard_order(samples), count)

    async def _search(self, task: str, orders: list[Order]) -> tuple[list[Outcome], Played]:
        """A row for each arm and order, and the searches that had to be made for them."""
        model, rows, played = Playback(orders), [], []
        asked = model.task(self.task_of(task))
        for plan, (seed, order) in product(self._plans_for(len(orders[0])), enumerate(orders)):
            if known := self._endings.find(plan.name, order):
                rows.append(known._replace(task=asked.id, seed=seed))
                continue
            receipt, its_grade = await _graded_search(plan, model, asked, seed)
            played.append((receipt, its_grade))
            rows.append(outcome(receipt, its_grade)._replace(answer=None))
            if receipt.error:
                self._failed.append(receipt)
            elif self.is_blind:
                self._endings.add(order, rows[-1])
        return rows, played

    def _again(self, first: str, orders: list[Order], task: str, seed: int) -> Played:
        """One task's searches, in the order that `first`, which is alike, had under this seed."""
        own: Sequence[Logged] = self.log.tasks[task]
        if self.shuffler:
            own = shuffled_alike(own, self.log.tasks[first], orders[seed])
        model = Playback([own] * (seed + 1))
        asked = model.task(self.task_of(task))
        return [run(_graded_search(plan, model, asked, seed)) for plan in self._plans_for(len(own))]


def for_samples(plans: Sequence[Plan], samples: int) -> list[Plan]:
    """Unless an arm limits its generations, only the end of the log does."""
    return [
        replace(
            plan,
            budget=replace(
                plan.budget, generations=plan.arm.generations or samples + 1, has_generations=True
            ),
        )
        for plan in plans
    ]


def _is_blind(policy: Policy, log: Log) -> bool:
    may_run_code = policy.runs_programs and bool(log._joined)
    rereads = not policy.verifies and any(task.refutes_replies for task in log._joined.values())
    return policy in BUILT_IN.values() and not (policy.needs or may_run_code or rereads)


def _under_seed(played: Played, task: str, seed: int) -> Played:
    return [search for search in played if search[0].seed == seed]


async def _graded_search(
    plan: Plan, model: Playback, task: Task, seed: int
) -> tuple[Receipt, Grade]:
    receipt = await plan.search(model, task, seed)
    return receipt, graded(receipt, model)


def graded(receipt: Receipt, model: Playback) -> Grade:
    """Truth goes by sample, since a log may grade one text both ways."""
    samples, latest = iter(model.orders[receipt.seed]), dict[str, bool | None]()
    truths = []
    for event in receipt.events:
        if event.drawn:
            latest[event.text] = next(samples).correct
        truths.append(latest.get(event.text, False))
    return grade(receipt, truths)


# Plays a log's tasks side by side, where they share a total of calls.


async def play_together(
    log: Log,
    task_of: Callable[[str], Task],
    plans: Sequence[Plan],
    stakes: Mapping[str, float],
    seed: int | None,
    examples: Examples,
    last_calls: LastCalls,
) -> list[Outcome]:
    """A row for each task, arm and shuffle of the whole log. With no `seed`, its own order."""
    ids = sorted(log.tasks) if seed is not None else list(log.tasks)
    shuffles = 1 if seed is None else min(MAX_ORDERS, max(1, SEARCHES // len(ids)))
    models = {task: Playback(_orders(log, task, seed, shuffles)) for task in ids}
    asked = [(model, model.task(task_of(task))) for task, model in models.items()]
    longest = max(map(len, log.tasks.values()))
    rows: list[Outcome] = []
    firsts: dict[str, Played] = {task: [] for task in ids[:MOST_TASKS]}
    for plan, shuffle in product(for_samples(plans, longest), range(shuffles)):
        receipts = await serve(line_for(plan, Playback()), plan, asked, stakes, shuffle)
        played = [(receipt, graded(receipt, models[receipt.task])) for receipt in receipts]
        rows += [outcome(*search)._replace(answer=None) for search in played]
        last_calls.add(plan, receipts)
        if shuffle == 0:
            warn_of_errors(receipts)
            for kept, search in zip(firsts.values(), played, strict=False):
                kept.append(search)
    for task, kept in firsts.items():
        examples.offer([task], [outcome(*search) for search in kept], partial(_under_seed, kept))
    return rows


def _orders(log: Log, task: str, seed: int | None, count: int) -> list[Order]:
    if seed is None:
        return [list(log.tasks[task])]
    stream, samples = random.Random(f"{seed}/{task}"), in_standard_order(log.tasks[task])
    return [stream.sample(samples, len(samples)) for _ in range(count)]
