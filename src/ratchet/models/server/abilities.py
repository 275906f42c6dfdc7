"""Finds out, by asking, whether a server gives log-probabilities and continues a reply."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from ratchet.draws.draw import Draw, Query, Sampling
from ratchet.models.server.fields import Dialect
from ratchet.models.server.logprobs import Listed, distance, spelt
from ratchet.models.server.responses import INVALID, Failure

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
