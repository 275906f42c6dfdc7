"""Raises a token limit that the user did not choose, so that it never decides a result."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Protocol

from ratchet.answers.reasoning import split_reasoning
from ratchet.draws.draw import RAISED, RUNAWAY, Draw, Query
from ratchet.draws.totals import Payee, amount_of, count_as_unused, run_total, usage_of
from ratchet.errors import RunError
from ratchet.runtime.threads import Limit

THINKING_ROOM = 8192
"""Tokens that a model that thinks gets on top of the usual limit."""
HEADROOM = 3
"""A request may take so many times the longest reply that has ended."""
STEP = 16
"""A reply that is cut off is drawn again with so many times the limit."""
THINKING_CEILING, CEILING, LOCAL_CEILING = 65_536, 32_768, 4096
"""Where raising stops. Each reply that passes it lowers it to a quarter, so a model that never
ends costs little. It is never under `LEAST_CEILING` times the longest reply that has ended."""
LEAST_CEILING = 8
FIRST_REQUESTS, MORE_REQUESTS = 2, 3
"""So many requests go at once at first, and so many more with each reply that ends."""
ENDLESS_PROMPTS = 8
"""If no reply has ended, and those to so many prompts have passed the ceiling, the run stops."""

Attempt = Callable[[int, int], Awaitable[list[Draw]]]
"""Sends one request, given its number of replies and its token limit."""


class Drawn(Payee, Protocol):
    """A model, as its token limit sees it."""

    concurrency: int


class TokenLimit:
    """What a model's replies have shown of the room that they need. A model's copies share it."""

    def __init__(self) -> None:
        self.thinks = False
        self._in_flight, self._raising = Limit(FIRST_REQUESTS), Limit(1)
        self.restart()

    def restart(self) -> None:
        """Begin a new run, whose prompts may need another limit."""
        self.longest = self._runaways = 0
        self.longest_kept = 0
        """Without the replies that were discarded, which a restart does not see again."""
        self._endless: set[str] = set()
        self._in_flight.limit = FIRST_REQUESTS

    def may_raise(self, query: Query) -> bool:
        """A task's own limit is for the reply, so it leaves the room for reasoning to ratchet."""
        return query.limit_by == "default" or (query.limit_by == "task" and self.thinks)

    def current(self, query: Query) -> int:
        """Return the limit with which a new request begins."""
        limit = query.sampling.max_tokens or 0
        if not self.may_raise(query):
            return limit
        return max(limit + THINKING_ROOM * self.thinks, HEADROOM * self.longest)

    def cuts(self, query: Query, draw: Draw) -> bool:
        """Whether a limit that may be raised has cut this draw off before its answer."""
        is_cut = draw.finish == "length" and self.may_raise(query)
        return is_cut and not (query.settled and query.settled(draw.text))

    def suits(self, query: Query, draw: Draw) -> bool:
        """Whether a stored draw serves this query. The same limit may be chosen, or a default."""
        self._note_thinking(draw)
        if self.may_raise(query):
            return draw.room == RUNAWAY or not self.cuts(query, draw)
        return not draw.room

    def _note_thinking(self, draw: Draw) -> None:
        if draw.room or draw.finish == "length":
            self.thinks |= draw.has_thought or bool(split_reasoning(draw.text)[0])

    def learn(self, query: Query, draw: Draw) -> None:
        """Take in a draw, new or stored."""
        self._note_thinking(draw)
        if not (self.cuts(query, draw) or draw.finish == "error"):
            self.longest = max(self.longest, 1, draw.length * (draw.finish != "length"))
            self._in_flight.limit += MORE_REQUESTS

    def keep(self, draw: Draw) -> None:
        self.longest_kept = max(self.longest_kept, draw.length * (draw.finish == "stop"))

    async def draw(self, model: Drawn, query: Query, wanted: int, attempt: Attempt) -> list[Draw]:
        """Make one request's draws, and make them again with more room until they end.

        The whole request is repeated, with its seed, so the draws are those of an ample limit.
        Where nothing is known yet of a reply's length or its bill, one reply is tried first.
        """
        draws: list[Draw] = []

        async def is_cut(replies: int, limit: int) -> bool:
            if draws:
                count_as_unused(amount_of(model, usage_of(draws)))
            draws[:] = await attempt(replies, limit)
            for draw in draws:
                self.learn(query, draw)
            return any(self.cuts(query, draw) for draw in draws)

        is_wary = query.limit_by != "model" and self._in_flight.limit < model.concurrency
        async with self._in_flight.place() if is_wary else nullcontext():
            is_doubtful = run_total().is_untried(model) or (self._runaways and not self.longest)
            replies = 1 if is_doubtful else wanted
            while True:
                cut = await is_cut(replies, limit := self.current(query))
                if len(draws) < replies:  # the server has no `n`
                    wanted = replies = len(draws)
                async with self._raising.place() if cut else nullcontext():
                    while cut and self.current(query) <= limit:
                        if limit >= (ceiling := self._ceiling(model)):
                            return self._given_up(model, query, draws)
                        replies, limit = wanted if self.longest else 1, min(STEP * limit, ceiling)
                        cut = await is_cut(replies, limit)
                if not cut and (replies == wanted or draws[0].finish == "error"):
                    return self._marked(query, draws)
                replies = wanted

    def _ceiling(self, model: Drawn) -> int:
        first = THINKING_CEILING if self.thinks else CEILING if model.billed else LOCAL_CEILING
        return max(first >> 2 * self._runaways, LEAST_CEILING * self.longest)

    def _given_up(self, model: Drawn, query: Query, draws: list[Draw]) -> list[Draw]:
        self._runaways += 1
        if not self.longest:
            self._endless.add(query.stream)
            if len(self._endless) >= ENDLESS_PROMPTS:
                raise RunError(
                    f"{model.name} never ends a reply: those to {ENDLESS_PROMPTS} prompts were all "
                    "cut off, though the token limit was raised; check its chat template, or give "
                    "stop strings (--stop) or your own max_tokens (--max-tokens)"
                )
        return self._marked(query, draws)

    def _marked(self, query: Query, draws: list[Draw]) -> list[Draw]:
        def room(draw: Draw) -> str:
            is_long = self.may_raise(query) and draw.length > (query.sampling.max_tokens or 0)
            return RUNAWAY if self.cuts(query, draw) else RAISED * is_long

        return [draw._replace(room=room(draw)) for draw in draws]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy in another process learns for itself."""
        return TokenLimit, ()
