"""Small requests that show what a server does. They are paid for, and are not draws."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ratchet.draws.draw import Draw, Query, Sampling
from ratchet.draws.model import THINKING_ROOM
from ratchet.draws.totals import Spent
from ratchet.errors import warn_once
from ratchet.models.server.failures import INVALID, Failure
from ratchet.models.server.fields import Dialect
from ratchet.models.server.learning import PREFILLS, TOKENS, try_prefills
from ratchet.models.server.logprobs import Listed, distance, spelt
from ratchet.models.server.requests import Requests

# Finds out, by asking, whether a server gives log-probabilities and continues a reply.

TRIAL = Query("Name three colours.", "", Sampling(temperature=0, max_tokens=2))
LISTED = (20, 5)
"""How many log-probabilities to ask for. Some servers refuse the first."""
ALIKE = 0.15
"""The distance within which two positions are the same, allowing for quantised arithmetic."""

T = TypeVar("T")


class Answer(NamedTuple):
    draw: Draw
    positions: list[Listed]


Ask = Callable[[Query, str, Mapping[str, Any]], Awaitable[Answer]]
"""Takes a query, the start of the reply, and more request fields."""


class Abilities(NamedTuple):
    to_list: dict[str, Any]
    """The fields that ask for log-probabilities."""
    to_continue: dict[str, Any]
    echoes: bool
    counts: bool
    """Whether its count of prompt tokens grows with the start of the reply, as it should."""


class Unable(Exception):
    """The message says what the server lacks."""


async def find_abilities(ask: Ask, dialect: Dialect) -> Abilities:
    to_list, first = await _listing(ask)
    warm = replace(TRIAL, sampling=Sampling(temperature=1, max_tokens=1))
    warmer = await ask(warm, "", to_list)
    if warmer.positions and _sharpened(first.positions[0], warmer.positions[0]):
        raise Unable("gives log-probabilities only after temperature")

    token = first.positions[0][0][0]
    one_more = replace(TRIAL, sampling=Sampling(temperature=0, max_tokens=1))
    for to_continue in dialect.ways_to_continue:
        second = await unless_refused(ask(one_more, token, {**to_list, **to_continue}))
        if second and _goes_on(first, second, token):
            echoes = second.draw.text == token + spelt(second.positions)
            counts = second.draw.usage.prompt == (first.draw.usage.prompt or 0) + 1
            return Abilities(to_list, dict(to_continue), echoes or dialect.echoes, counts)
    if token.isspace():  # a server may trim it, or join it to the end of the chat template
        raise Unable("could not be shown to continue a reply that starts with white space")
    raise Unable("does not continue a reply")


async def _listing(ask: Ask) -> tuple[dict[str, Any], Answer]:
    for listed in LISTED:
        to_list = {"logprobs": True, "top_logprobs": listed}
        if first := await unless_refused(ask(TRIAL, "", to_list)):
            if first.draw.has_thought:
                raise Unable("thinks before it replies, unless thinking=False stops that")
            if first.positions:
                return to_list, first
            break
    raise Unable("gives no top log-probabilities at temperature 0")


async def unless_refused(asking: Awaitable[T]) -> T | None:
    try:
        return await asking
    except Failure as failure:
        if failure.status not in (*INVALID, 403, 501):
            raise
        return None


def _sharpened(greedy: Listed, warm: Listed) -> bool:
    """Whether the second token's log-probability moved by far more than rounding would move it."""
    return len(warm) > 1 and (len(greedy) == 1 or greedy[1][1] < warm[1][1] - 2)


def _goes_on(first: Answer, second: Answer, token: str) -> bool:
    """Given the first token of its own reply, it must come to that reply's second position."""
    if len(first.positions) == 1:
        return first.draw.text == token and not second.positions
    return bool(second.positions) and distance(first.positions[1], second.positions[0]) < ALIKE


# The trials of one model, and what it keeps of them.

NO_THOUGHT = "replies without thinking"
"""A note in the store."""
SMALLEST_CONTEXT = 256
PADDING = " and so on"


async def _tried(
    requests: Requests, query: Query, begun: str = "", fields: Mapping[str, Any] = {}
) -> Draw:
    insist_on = None if query.sampling.temperature else "temperature"
    trials = replace(requests, are_trials=True)
    (draw,) = (await trials.respond(query, fields, begun, insist_on=insist_on)).draws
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
    turns[oldest] = turns[oldest].saying(turns[oldest].content + PADDING)
    asked = len(query.earlier)
    return replace(query, prompt=turns[asked].content, earlier=tuple(turns[:asked]))
