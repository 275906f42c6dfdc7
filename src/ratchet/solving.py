"""One task's verified answer. Each function here is a way to set up a `Search`."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ratchet.answers.key import Key, name_of
from ratchet.constraints import Constraint
from ratchet.draws.model import Model
from ratchet.errors import require_positive, warn_once
from ratchet.models.function import Generate, as_model
from ratchet.policies.choosing import Named, choose, policy_for, require_fit
from ratchet.policies.conditions import conditions_of
from ratchet.policies.episode import Episode
from ratchet.policies.policy import Policy
from ratchet.runtime.jobs import on_shared_loop, run
from ratchet.search.limits import Budget, takes_limits
from ratchet.search.loop import (
    Part,
    PolicyFunction,
    resuming,
    run_search,
    screening,
)
from ratchet.search.receipt import Receipt
from ratchet.search.search import Search
from ratchet.search.telemetry import telemetry
from ratchet.search.trouble import best_saving, warn_of_failures
from ratchet.tasks.keys import UNNAMED
from ratchet.tasks.task import Task, task_list
from ratchet.verifiers.verdict import Verifier

REPAIR_GENERATIONS = 3
KEPT_DRAWS = 10_000
"""A service solves without end, so a model with no store keeps no more than this."""


def _seed_for(model: Model, seed: int | None) -> int:
    """Draws that are kept, or that cost nothing, repeat. Others must not: a retry would be vain."""
    if seed is None and model.forgets:
        return _fresh_seed()
    return seed or 0


def _fresh_seed() -> int:
    return secrets.randbits(48)


async def _search(
    model: Model,
    task: Task,
    policy: Policy,
    budget: Budget,
    seed: int,
    parts: Sequence[Part] = (),
    is_fresh: bool = False,
) -> Receipt:
    task_list([task], checkable=policy.verifies)
    policy.check(task)
    for entry in model.entries:
        entry.store.forget_oldest(KEPT_DRAWS)
    asked = task if policy.verifies else task.for_votes
    parts = [*parts, *resuming(task, model, is_fresh)] if policy.verifies else parts
    with model.verdicts.in_force():
        receipt = await run_search(
            model, asked, policy.function, policy.name, budget, seed, parts=parts
        )
    warn_of_failures([receipt])
    if task.refutes_replies and (saving := best_saving([receipt], name_of(task.key))):
        warn_once(saving.cure, str(saving))
    telemetry(receipt)
    return receipt


async def _solve(
    model: Model,
    task: Task,
    named: Named | None,
    limits: Mapping[str, Any],
    seed: int,
    screen: Verifier | None,
    parts: Sequence[Part],
    is_fresh: bool = False,
) -> Receipt:
    task_list([task])
    policy, budget = choose(model, named, limits, task.verify)
    require_fit(policy, budget, task.verify)
    if budget.certificate:
        await model.tie_store()
        task = budget.certificate.keyed(task)
        asked = task if policy.verifies else task.for_votes
        budget.certificate.require(conditions_of(model, [asked], policy, budget, screen, parts))
    parts = [*screening(task, screen), *parts]
    return await _search(model, task, policy, budget, seed, parts, is_fresh)


@takes_limits
def solve(
    model: Model | Generate,
    task: Task,
    *,
    policy: str | PolicyFunction | None = None,
    seed: int | None = None,
    parts: Sequence[Part] = (),
    screen: Verifier | None = None,
    **limits: Any,
) -> Receipt:
    """Search for an answer that the task's verifier accepts, in at most `calls` verifier calls.

    `policy` is a built-in's name, an async function of a `Search`, or "file.py:function". By
    default it is `tree` on a local model and `rejection` on any other, `surest` under a `Fallible`
    verifier, and `adaptive-vote` given `sure` and no verifier. `calls` to `lead` are the search's
    limits.

    A `seed` names the stream of draws. By default it is 0 on a local model or with a store, and
    otherwise a new one, which the receipt keeps.

    `parts` are functions of the `Search`, called before the policy to add hooks to it. A `screen`
    is a cheap partial check, and replies that it refutes are dropped at no cost in calls.
    """
    source = as_model(model)
    return run(_solve(source, task, policy, limits, _seed_for(source, seed), screen, parts))


@takes_limits
async def asolve(
    model: Model | Generate,
    task: Task,
    *,
    policy: str | PolicyFunction | None = None,
    seed: int | None = None,
    parts: Sequence[Part] = (),
    screen: Verifier | None = None,
    **limits: Any,
) -> Receipt:
    """`solve`, for an async program. Cancelling it stops its requests, and keeps what arrived.

    With no `seed`, each call draws afresh.
    """
    source = as_model(model)
    stream = _fresh_seed() if seed is None else seed
    return await on_shared_loop(
        _solve(source, task, policy, limits, stream, screen, parts, seed is None)
    )


def episode(
    model: Model | Generate,
    task: Task,
    *,
    calls: int = 8,
    branches: int = 2,
    channel: str = "enforce",
    agreement: bool = False,
    constraints: Sequence[Constraint] = (),
    generations: int | None = None,
    seed: int | None = None,
) -> Receipt:
    """Rounds of branches that share a ratchet. A round that commits nothing ends the episode.

    Any `constraints`, refutations and the verifier's feedback are committed, and unanimous
    `agreement` too if asked for. The channel "enforce" rejects or prunes what breaks them; "prompt"
    shows them instead. Refuted answers are enforced and never shown, and requirements that are
    guessed from the prompt are never enforced.
    """
    require_positive(branches=branches)
    source = as_model(model)
    rounds = Episode(channel, branches, agreement, constraints)
    policy = replace(policy_for(source), function=rounds)
    budget = Budget.of(calls=calls, generations=generations)
    return run(_search(source, task, policy, budget, _seed_for(source, seed)))


def repair(
    model: Model | Generate, task: Task, refuted: str, *, seed: int | None = None
) -> Receipt:
    """Redraw a reply that was refuted: at most three generations, and no repeat is verified."""
    source = as_model(model)
    budget = Budget.of(calls=REPAIR_GENERATIONS, generations=REPAIR_GENERATIONS)
    parts = [partial(Search.exclude, text=refuted)]
    return run(_search(source, task, policy_for(source), budget, _seed_for(source, seed), parts))


def best_of(
    generate: Model | Generate,
    prompt: str,
    verify: Verifier,
    *,
    calls: int = 6,
    key: Key | str = UNNAMED,
    generations: int | None = None,
) -> Receipt:
    """Blind passes over the unchanged prompt, until one is accepted or the calls are spent."""
    return solve(
        generate, Task(prompt, verify=verify, key=key), calls=calls, generations=generations
    )
