"""Runs a policy on one search, and writes the receipt."""

import inspect
import math
from collections.abc import Awaitable, Callable, Iterable

from ratchet.draws.totals import UNFINISHED, Spent
from ratchet.errors import InputError, PromptRefused
from ratchet.runtime.clock import Clock
from ratchet.search import receipt as stops
from ratchet.search.receipt import Event, Receipt
from ratchet.search.search import Ended, Search
from ratchet.tasks.task import Task

PolicyFunction = Callable[[Search], Awaitable[object]]
Part = Callable[[Search], object]
"""Called once with the search, before the policy, to change its settings or add hooks."""


async def run_search(
    search: Search, policy: PolicyFunction, name: str, parts: Iterable[Part] = (), arm: str = ""
) -> Receipt:
    """With an `arm`, it is one search of a run, which a refused prompt must not end."""
    for part in parts:
        part(search)
    running = _outcome_of(policy, search, name)
    tab = search._supply.tab
    with tab.in_force():
        error = await (_in_time(running, search, search._clock) if search._clock else running)
    fault = search._own_faults.error
    if isinstance(fault, Spent):
        search._stop = search._stop or str(fault)
    elif isinstance(fault, PromptRefused) and arm:
        search._ledger.append(Event("error", None, str(fault), drawn=False))
        search._stop = search._stop or stops.MODEL_ERROR
    elif fault:
        raise fault
    if search._cut_short:  # as when `a, b = await search.draws(2)` meets the end of the budget
        error = None
    reason = search._stop or (error and stops.POLICY_ERROR) or search._out_of_calls()
    search._stop = reason = reason or search._supply.obstacle() or stops.RETURNED
    search._charge_walks(prompt=not search._supply.generations)

    events = search.events
    winner = next((event for event in events if event.outcome == "accepted"), None)
    finished = error is None and reason not in UNFINISHED
    if winner is None and finished and (winner := _most_voted(events)):
        reason = stops.VOTED
    aids, walked = search._aids, sum(walk._charged for walk in search._walks.values())
    return Receipt(
        search._task.id,
        name,
        search.seed,
        events,
        reason,
        answer=winner and _answer_of(winner, search._task),
        reply=winner and winner.text,
        ruled_out=None if winner else _ruled_out(search),
        commits=tuple(search._commits),
        decisions=search.decisions,
        arm=arm or name,
        error=error,
        explored=walked + (search._ranked.positions if search._ranked else 0),
        reward_calls=len(aids.rewarded) if aids else 0,
        step_checks=len(aids.checked) if aids else 0,
        program_runs=len(aids.run) if aids else 0,
        judge_tokens=tab.judged.tokens,
        judge_cost=_known(tab.judged.money),
        unused_tokens=tab.unused.tokens,
        unused_cost=_known(tab.unused.money),
        prompt=None if search._first_prompt == search._task.prompt else search._first_prompt,
    )


def _known(money: float) -> float | None:
    return None if math.isnan(money) else money


def _answer_of(winner: Event, task: Task) -> str | None:
    """Beside a gold answer it is read as that is, even where whole replies were verified."""
    if task.refutes_replies and task.answer is not None:
        return task.reader(winner.text) or winner.answer
    return winner.answer


async def _in_time(running: Awaitable[str | None], search: Search, clock: Clock) -> str | None:
    try:
        async with clock.limit():
            return await running
    except TimeoutError:
        search._stop = search._stop or stops.OUT_OF_TIME
        return None


async def _outcome_of(policy: PolicyFunction, search: Search, name: str) -> str | None:
    """What the policy raised, if anything."""
    error = None
    try:
        running = policy(search)
        if inspect.isawaitable(running):
            await running
        else:
            said = f"the policy {name} must be defined with `async def`"
            search._own_faults.error = InputError(said)
    except* Ended:
        pass
    except* (Exception, SystemExit) as raised:
        first = raised.exceptions[0]
        error = f"{type(first).__name__}: {first}"
    return error


def _most_voted(events: Iterable[Event]) -> Event | None:
    """The heaviest vote for the answer with most weight. The first seen wins a tie."""
    votes = [event for event in events if event.outcome == "voted"]
    tally: dict[str | None, float] = {}
    for vote in votes:
        tally[vote.answer] = tally.get(vote.answer, 0) + vote.weight
    return max(votes, key=lambda vote: (tally[vote.answer], vote.weight), default=None)


def _ruled_out(search: Search) -> float | None:
    if search._pruning:
        return search._pruning.ruled_out()
    if len(search._walks) != 1:  # masses under different prompts do not add up
        return None
    (walk,) = search._walks.values()
    return min(1.0, float(sum(walk.answers.get(answer, 0) for answer in search.refuted)))
