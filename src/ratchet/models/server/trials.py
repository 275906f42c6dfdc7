"""Small requests that show what a server does. They are paid for, and are not draws."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ratchet.draws.draw import Draw, Query, Sampling
from ratchet.draws.token_limit import THINKING_ROOM
from ratchet.draws.totals import Spent, count_as_unused
from ratchet.errors import warn_once
from ratchet.models.server.abilities import TRIAL, unless_refused
from ratchet.models.server.fields import Dialect, merged
from ratchet.models.server.prefills import PREFILLS, TOKENS, try_prefills
from ratchet.models.server.requests import Requests
from ratchet.models.server.responses import Failure
from ratchet.tasks.messages import Turn

NO_THOUGHT = "replies without thinking"
"""A note in the store."""
SMALLEST_CONTEXT = 256
PADDING = " and so on"


async def _tried(
    requests: Requests, query: Query, begun: str = "", fields: Mapping[str, Any] = {}
) -> Draw:
    def body_for(dialect: Dialect) -> dict[str, Any]:
        return merged(requests.body(query, 1, 1, dialect, begun), fields)

    insist_on = None if query.sampling.temperature else "temperature"
    *_, (draw,), paid = await replace(requests, are_trials=True).respond(body_for, insist_on)
    count_as_unused(paid)
    return draw


async def settle_prefills(requests: Requests) -> None:
    """A store keeps to the way in which its first prefill was sent."""
    store, told = requests.model.store, requests.model.identity.get("continue_prefill")
    if told is not None:
        store.note("continues", told)
    if told is not None or PREFILLS in store.notes or store.notes.get("continues") is False:
        return
    async with requests.endpoint.trying:
        if PREFILLS not in store.notes:
            async with requests.endpoint.place():
                dialect = await requests.dialect()
                found = await try_prefills(partial(_begun, requests), dialect)
            store.note("continues", found.continues)
            store.note(PREFILLS, found._asdict())
    if store.notes["continues"] and not store.notes[PREFILLS]["continues"]:
        warn_once(
            f"this store's prefills went to {requests.model.name} as assistant messages, which its "
            "server does not continue; with a new store they are put in the user's message"
        )


async def _begun(requests: Requests, start: str, fields: Mapping[str, Any]) -> Draw | None:
    greedy = replace(TRIAL, sampling=Sampling(temperature=0, max_tokens=TOKENS))
    return await unless_refused(_tried(requests, greedy, start, fields))


async def thinks_unseen(requests: Requests) -> bool:
    """Whether, given room, it closes reasoning that its template opened. It is asked once."""
    learned, model, store = requests.learned, requests.model, requests.model.store
    async with requests.endpoint.trying_thought:
        if not (model.token_limit.thinks or learned.thinking_tried or NO_THOUGHT in store.notes):
            own = model.sampling.max_tokens if "max_tokens" in model.chosen else None
            roomy = replace(TRIAL, sampling=Sampling(max_tokens=own or THINKING_ROOM))
            with suppress(Failure, Spent):
                draw = await _tried(requests, roomy)
                if draw.has_thought:
                    requests.found_thinking()
                elif draw.finish == "stop":
                    store.note(NO_THOUGHT, True)
            learned.thinking_tried = True
    return model.token_limit.thinks


async def cuts_prompt(requests: Requests, query: Query, counted: int) -> bool:
    """Whether words that are added to the oldest turn go uncounted.

    Ollama drops the oldest turns of a prompt that is too long, and then the start of the last.
    """
    learned = requests.learned
    is_conversation = sum(turn.role != "system" for turn in query.turns) > 1
    bound = requests.bound(query)
    most = bound if is_conversation else counted
    if bound <= SMALLEST_CONTEXT or most <= learned.largest_whole:
        return False
    if query.id not in learned.cut:
        once = Sampling(temperature=0, max_tokens=1)
        longer = (await _tried(requests, replace(_padded(query), sampling=once))).usage.prompt or 0
        if longer > counted:
            learned.largest_whole = max(learned.largest_whole, counted)
            learned.cut[query.id] = False
        else:
            short = await _tried(requests, replace(TRIAL, sampling=once))
            learned.cut[query.id] = short.usage.prompt != counted  # or its counts mean nothing
    return learned.cut[query.id]


def _padded(query: Query) -> Query:
    turns = query.turns
    oldest = next(place for place, turn in enumerate(turns) if turn.role in ("user", "assistant"))
    turns[oldest] = Turn(turns[oldest].role, turns[oldest].content + PADDING)
    asked = len(query.earlier)
    return replace(query, prompt=turns[asked].content, earlier=tuple(turns[:asked]))
