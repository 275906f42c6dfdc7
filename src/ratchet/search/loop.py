"""Runs a policy on one search, and writes the receipt."""

import inspect
import math
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from ratchet.answers.key import read
from ratchet.draws.model import Model
from ratchet.draws.totals import Spent
from ratchet.errors import ABOUT_ONE_CALL, InputError, PromptRefused
from ratchet.runtime.clock import blocking
from ratchet.search import stops
from ratchet.search.candidate import Candidate
from ratchet.search.checking import Checking, conclude
from ratchet.search.control import Control, Ended
from ratchet.search.drawing import Drawing
from ratchet.search.ledger import Ledger
from ratchet.search.limits import Budget
from ratchet.search.receipt import Event, Receipt
from ratchet.search.refuted import Refuted
from ratchet.search.search import Search
from ratchet.search.supply import Supply
from ratchet.tasks.task import Task
from ratchet.verifiers.costly import OPEN, Gate
from ratchet.verifiers.fallible import errors_of
from ratchet.verifiers.review import Waiting, review_in
from ratchet.verifiers.verdict import Verdict, Verifier, check

# A part changes a search under any policy.

Part = Callable[[Search], object]
"""Called once with the search, before the policy, to change its settings or add hooks."""


def screening(task: Task, screen: Verifier | None) -> list[Part]:
    """Return the part that applies a `screen`, if there is one."""
    return [] if screen is None else [partial(_screen, screen=screen, task=task)]


def resuming(task: Task, model: Model, draws_afresh: bool = False) -> list[Part]:
    """Offers the replies that a person was asked about, if the model would not give them again."""
    review = review_in(task.verify)
    if review is None or not (model.forgets or draws_afresh):
        return []
    return [partial(Search.offer, text=reply) for reply in review.replies_to(task)]


def _screen(search: Search, screen: Verifier, task: Task) -> None:
    """Drop what a cheap partial verifier refutes, at no cost in calls."""

    def hold(candidate: Candidate) -> Verdict:
        with blocking():
            return check(screen, candidate.text, task)

    search.before_verify.append(hold)


# The loop itself.

PolicyFunction = Callable[[Search], Awaitable[object]]


async def run_search(
    model: Model,
    task: Task,
    policy: PolicyFunction,
    name: str,
    budget: Budget,
    seed: int,
    *,
    parts: Iterable[Part] = (),
    prompt: str | None = None,
    arm: str = "",
    gate: Gate = OPEN,
) -> Receipt:
    """With an `arm`, it is one search of a run, which a refused prompt must not end."""
    topic = partial(read, task.reader) if task.refutes_replies else None
    refuted = Refuted(task.new_reader(), budget.confirm)
    ledger = Ledger(refuted, topic, errors_of(task.verify), task.form)
    supply = Supply(model, seed, budget, ledger)
    control = Control(supply, budget, in_run=bool(arm))
    drawing = Drawing(control, task, prompt or task.prompt)
    checking = Checking(control, task, gate)
    search = Search(drawing, checking)
    for part in parts:
        part(search)
    raised: list[str] = []
    with supply.tab.in_force():
        if not await control.in_time(_play(policy, name, search, control, raised)):
            control.reason = control.reason or stops.OUT_OF_TIME
    _take_fault(control, in_run=bool(arm))
    # `a, b = await search.draws(2)` raises at the end of the budget, through no fault of its own.
    error = raised[0] if raised and not control.cut_short else None
    reason = control.reason or (error and stops.POLICY_ERROR) or control.out_of_calls()
    control.reason = reason or supply.obstacle() or stops.RETURNED
    drawing.walks.settle(with_prompt=not supply.generations)
    ledger.note_chances()
    return _receipt(drawing, checking, error, name, arm or name)


async def _play(
    policy: PolicyFunction, name: str, search: Search, control: Control, raised: list[str]
) -> None:
    """Adds to `raised` what the policy raised, if anything."""
    try:
        running = policy(search)
        if inspect.isawaitable(running):
            await running
        else:
            control.guard.error = InputError(f"the policy {name} must be defined with `async def`")
    except* Ended:
        pass
    except* (Exception, SystemExit) as group:
        first = group.exceptions[0]
        raised.append(f"{type(first).__name__}: {first}")


def _take_fault(control: Control, in_run: bool) -> None:
    """A failure of the model, the key or a part ends this search alone, or else is raised."""
    fault = control.guard.error
    is_refused = isinstance(fault, PromptRefused)
    if isinstance(fault, Spent):
        control.reason = control.reason or str(fault)
    elif isinstance(fault, Waiting):
        control.reason = control.reason or stops.WAITING
    elif in_run and (is_refused or ABOUT_ONE_CALL in getattr(fault, "__notes__", ())):
        cause = str(fault) if is_refused else f"the model's function raised {fault!r:.300}"
        control.supply.ledger.append(Event("error", None, cause, drawn=False))
        control.reason = control.reason or stops.MODEL_ERROR
    elif fault:
        raise fault


def _receipt(
    drawing: Drawing, checking: Checking, error: str | None, policy: str, arm: str
) -> Receipt:
    task, supply, checks = drawing.task, drawing.supply, drawing.side_checks
    ledger, tab, certificate = supply.ledger, supply.tab, supply.budget.certificate
    winner, reason = conclude(checking, has_failed=error is not None)
    return Receipt(
        task.id,
        policy,
        supply.seed,
        tuple(ledger.events),
        reason,
        answer=winner and _answer_of(winner, task),
        reply=winner and winner.text,
        ruled_out=None if winner else drawing.ruled_out(),
        commits=tuple(ledger.commits),
        decisions=tuple(ledger.decisions),
        arm=arm,
        error=error,
        explored=drawing.explored,
        reward_calls=len(checks.rewarded),
        step_checks=len(checks.checked),
        program_runs=len(checks.run),
        judge_tokens=tab.judged.tokens,
        judge_cost=_known(tab.judged.money),
        unused_tokens=tab.unused.tokens,
        unused_cost=_known(tab.unused.money),
        prompt=None if drawing.first_prompt == task.prompt else drawing.first_prompt,
        leads=checking.standing.leads,
        judged=checking.only_judges,
        calibrated_chance=certificate.right if certificate and winner else None,
        fields=ledger.fields,
        doubtful=tuple(
            n for n, chance in ledger.fields.items() if chance < (supply.budget.needed or 0)
        ),
        form=task.form,
    )


def _known(money: float) -> float | None:
    return None if math.isnan(money) else money


def _answer_of(winner: Event, task: Task) -> str | None:
    """Beside a gold answer it is read as that is, even where whole replies were verified."""
    if task.refutes_replies and task.answer is not None:
        return task.reader(winner.text) or winner.answer
    return winner.answer
