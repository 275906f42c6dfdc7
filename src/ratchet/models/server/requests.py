"""Sends each of a model's requests until it is answered, and finds the scope of a failure.

A `Failure` that leaves here is about one request. A `RunError` is about the server or the account.
"""

import json
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ratchet.draws.draw import DEFAULT_MAX_TOKENS, Draw, Query
from ratchet.draws.model import THINKING_ROOM, Model
from ratchet.draws.spending import TEMPLATE_TOKENS, TURN_TOKENS, Amount, Size, with_usage
from ratchet.draws.totals import Request, Spent, count_as_unused, current_total
from ratchet.errors import InputError, RunError, warn_once
from ratchet.models.server import fields as known
from ratchet.models.server.endpoint import Endpoint, Listing
from ratchet.models.server.failures import BadResponse, Failure, Kind
from ratchet.models.server.fallbacks import Body, Fallbacks
from ratchet.models.server.fields import (
    FORMAT,
    NEUTRAL,
    Dialect,
    form_fields,
    limit_in,
    merged,
    named_fields,
    sampling_fields,
)
from ratchet.models.server.learning import Learned, drops_tools, prefills_of, served_as
from ratchet.models.server.pace import pause
from ratchet.models.server.responses import completion_in, draw_of
from ratchet.runtime.jobs import call_began
from ratchet.tasks.messages import Message

ATTEMPTS = {
    Kind.ACCOUNT: 1,
    Kind.TOO_LARGE: 1,
    Kind.FLAGGED: 1,
    Kind.REFUSED: 3,
    Kind.TIMEOUT: 3,
    Kind.SERVER_ERROR: 7,
    Kind.RATE_LIMIT: 20,
}
"""A request is given up after so many failures of one kind, on a server that answers others."""
PROBE_AFTER = 3
PROBE, PROBE_TOKENS = "Say OK.", 16
LONGEST_OUTAGE = 1800
"""A server that is down is waited for as long as the run has lasted, up to so many seconds."""
TOOLS_TOKENS = 512
"""The most that a chat template is taken to add, to explain tools."""
NOTICED_WAIT = 2.0


class Response(NamedTuple):
    body: Body
    """Of the request."""
    choices: list[dict[str, Any]]
    draws: list[Draw]
    paid: Amount


@dataclass(frozen=True)
class Requests:
    model: Model
    endpoint: Endpoint
    extra_body: Mapping[str, Any]
    learned: Learned
    are_trials: bool = False
    """Whether they only try the server, so that their replies are paid for and are no draws."""
    probes_until: float | None = None
    """For a probe of whether the server works: the time until which it waits for the server."""

    def bound(self, query: Query) -> int:
        """The most tokens in a prompt that the server has yet to count."""
        return self._bound({"messages": self.model.turns(query), **form_fields(query)})

    def _bound(self, body: Body) -> int:
        """No token is shorter than a byte."""
        texts = [m.content if len(m) == 2 else json.dumps(m, indent=4) for m in body["messages"]]
        texts += [json.dumps(body[name], indent=4) for name in ("tools", FORMAT) if name in body]
        texts += [json.dumps(self.extra_body)] if self.extra_body else []  # it may hold tools
        added = TEMPLATE_TOKENS + TOOLS_TOKENS * ("tools" in body)
        return added + sum(len(t.encode(errors="replace")) + TURN_TOKENS for t in texts)

    def _fitted(self, query: Query, limit: int) -> int:
        """As much of a limit as the server takes, unless the user chose it."""
        if "max_tokens" in self.model.chosen or not self.learned.ceiling:
            return limit
        return self.learned.fitted(limit, self.bound(query))

    def found_thinking(self) -> None:
        self.model.token_limit.thinks = True
        if "max_tokens" not in self.model.chosen:
            self.model.store.note("room to think", THINKING_ROOM)
        if self.model.identity.get("thinking") is False:
            name = self.model.name
            warn_once(f"{name} still thinks; see its server's docs, and use extra_body")

    def tie_to(self, listing: Listing) -> None:
        model, learned, url = self.model, self.learned, self.endpoint.url
        served = None if listing.away else served_as(model.name, listing.models, listing.own_page)
        if served and model.store.tie(served):
            warn_once(f"server {url} now has another model as {model.name}, so it draws afresh")
            vars(learned).update(vars(Learned()))
            model.token_limit.thinks = False
        model.token_limit.thinks |= "room to think" in model.store.notes
        learned.most_replies = learned.most_replies if listing.dialect.takes_n else 1
        learned.listing = listing

    def _body(self, query: Query, begun: str, limit: int, dialect: Dialect) -> Body:
        self._take_note(dialect)
        messages = self.model.turns(query)
        fields = {"max_tokens": self._fitted(query, limit)}
        fields |= sampling_fields(query.sampling, dialect) | self._form_fields(query)
        if self.model.identity.get("thinking") is False:
            fields = merged(fields, known.NO_THINKING)
        if self.model.token_limit.thinks:  # a stop string would end the reasoning too
            fields.pop("stop", None)
        if messages[-1].role == "assistant":
            fields = merged(fields, prefills_of(self.model.store.notes, dialect).fields)
            begun = messages.pop().content + begun
        messages += [Message(role="assistant", content=begun)] if begun else []
        return {"model": self.model.name, "messages": messages, **fields}

    def _form_fields(self, query: Query) -> Body:
        fields = {name: x for name, x in form_fields(query).items() if name not in self.extra_body}
        listing = self.learned.listing
        if "tools" in fields and listing and drops_tools(listing.own_page):
            raise InputError(
                f"the chat template of server {self.endpoint.url} has no place for tools, and "
                "would leave them out; start it with a --chat-template-file that has"
            )
        return fields

    def _take_note(self, dialect: Dialect) -> None:
        if dialect is not known.OTHER:
            self.model.store.note("kind", dialect.name)
        if dialect.stated:
            self.model.store.note("own defaults", dialect.stated)

    async def respond(
        self,
        query: Query,
        fields: Mapping[str, Any],
        begun: str = "",
        replies: int = 1,
        limit: int = 0,
        insist_on: str | None = None,
    ) -> Response:
        """Send a request with these further `fields` until it is answered.

        `begun` is a start of the reply, after any prefill. The response may have fewer `replies`.
        A refusal of the field to `insist_on` is raised at once.
        """
        limit = limit or query.sampling.max_tokens or 0
        fallbacks = Fallbacks(
            self.model, self.learned, self.extra_body, query, insist_on, replies, limit
        )
        counted = None if begun else self.learned.prompt_sizes.get(query.id)
        failures: Counter[Kind] = Counter()
        while True:
            body = self._body(query, begun, limit, await self.dialect())
            body = fallbacks.applied(merged(body, {"seed": 1, **fields}))
            bound, sent = self._bound(body), await self.learned.pace.turn()
            try:
                response = await self._attempt(body, counted or bound, fallbacks)
            except Failure as failure:
                if insist_on and failure.names_only(insist_on) and not failure.may_pass:
                    raise
                times = failures[failure.kind] + 1
                is_suspect = times > PROBE_AFTER and not self.probes_until  # it may be too large
                if failure.kind is Kind.RATE_LIMIT and not is_suspect:
                    self.learned.pace.refused(sent, failure.asked, time.monotonic())
                if not fallbacks.add(failure, body, times, bound):
                    await self._prepare_retry(failure, failures, body)
            else:
                fallbacks.remember(body)
                self.learned.answered_at = time.monotonic()
                if not self.are_trials:
                    self.learned.answered = query
                return response

    async def dialect(self) -> Dialect:
        """Return the kind of server. It waits for one that is away, as while it loads."""
        failures: Counter[Kind] = Counter()
        prober = self._prober()
        while True:
            listing = await self.endpoint.listing(unless_away=True)
            if listing is not self.learned.listing:
                self.tie_to(listing)
            if not listing.away:
                return listing.dialect
            await prober._prepare_retry(listing.away, failures, {})

    def _prober(self) -> "Requests":
        now = time.monotonic()
        until = self.probes_until or now + min(now - call_began(), LONGEST_OUTAGE)
        return replace(self, are_trials=True, probes_until=until)

    async def _prepare_retry(self, failure: Failure, failures: Counter[Kind], body: Body) -> None:
        """Return when another attempt is worthwhile, or else raise.

        After a few failures, a request goes again only once the server has answered another
        request, or a probe. So an outage or a rate limit never uses up its attempts.
        """
        kind, failed_at = failure.kind, time.monotonic()
        failures[kind] += 1
        is_last = failures[kind] >= ATTEMPTS[kind]
        if self.probes_until or kind is Kind.ACCOUNT:
            is_early = failure.may_pass and failed_at < (self.probes_until or 0)
            if is_last and not (is_early or kind is Kind.RATE_LIMIT):
                raise self._stopped_by(failure, body) from None
        elif is_last:
            raise failure
        seconds = failure.wait(failures[kind] - 1)
        if seconds > NOTICED_WAIT and (self.probes_until or failure.asked):
            said = f"server {self.endpoint.url} takes no requests now, so ratchet is waiting"
            warn_once(said, f"first for {seconds:.0f} s: {failure.said[:300]}")
        await pause(seconds)
        is_in_doubt = failures[kind] >= min(PROBE_AFTER, ATTEMPTS[kind] - 1)
        if is_in_doubt and self.learned.answered_at < failed_at and not self.probes_until:
            await self._prober()._probe()

    async def _probe(self) -> None:
        """Raise unless the server answers a short prompt, or one that it has answered before."""
        sampling = replace(self.model.sampling, max_tokens=PROBE_TOKENS)
        try:
            await self.respond(Query(PROBE, "", sampling), {})
        except RunError:
            if not self.learned.answered:
                raise
            await self.respond(replace(self.learned.answered, sampling=sampling), {})

    def _stopped_by(self, failure: Failure, body: Body) -> RunError:
        cause = failure.explained(self.endpoint.url, self.model.name)
        settings = sorted(named_fields(body.keys() & NEUTRAL, failure.param, failure.said))
        if failure.kind is Kind.REFUSED and settings:
            cause += f" Or set {', '.join(f'{name}={NEUTRAL[name]}' for name in settings)}."
        elif failure.kind is not Kind.ACCOUNT:
            cause += f" Check that it is running and serves {self.model.name!r}."
        return RunError(cause)

    async def _attempt(self, body: Body, prompt_tokens: int, fallbacks: Fallbacks) -> Response:
        """Near the end of a total, the limit shrinks to fit. A reply that this cuts is no draw."""
        least = self.model.token_limit.longest_kept or self.model.token_limit.longest
        least = least or ("max_tokens" not in self.model.chosen) * DEFAULT_MAX_TOKENS
        request = Request(self.model, Size(prompt_tokens, limit_in(body)), body.get("n", 1), least)
        async with current_total().request(request):
            request.is_trial, most = self.are_trials, request.most
            body |= dict.fromkeys(body.keys() & known.LIMITS, most.reply)
            try:
                response = await self.endpoint.complete(body, fallbacks.needs_responses_api(body))
            except Failure as failure:
                if not (response := completion_in(failure, most, request.replies) or {}):
                    request.end(failure.maybe_billed)
                    raise
            needs_usage = self.model.prices or any(total.limits_spending for total in request.held)
            if "stream" in body and needs_usage and not response.get("usage"):
                raise Failure(BadResponse({"code": 400}), "its stream did not count the tokens")
            choices = response["choices"][: request.replies]
            draws = with_usage(list(map(draw_of, choices)), response.get("usage"))
            paid = request.pay(draws)
        is_cut = request.shrunk_by and any(draw.finish == "length" for draw in draws)
        if is_cut or self.are_trials:
            count_as_unused(paid)
        if is_cut:
            raise Spent(request.shrunk_by)
        return Response(body, choices, draws, paid)
