"""Makes one model's requests in the form that its server takes, and sends them until it answers."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ratchet.draws.draw import DEFAULT_MAX_TOKENS, Draw, Query, Sampling
from ratchet.draws.model import Model
from ratchet.draws.spending import TEMPLATE_TOKENS, TURN_TOKENS, Amount, Size, with_usage
from ratchet.draws.token_limit import THINKING_ROOM
from ratchet.draws.totals import Request, Spent, count_as_unused, current_total
from ratchet.errors import InputError, RunError, warn_once
from ratchet.models.server import fields as known
from ratchet.models.server.endpoint import Endpoint, Listing
from ratchet.models.server.fields import (
    FORMAT,
    NEUTRAL,
    Dialect,
    form_fields,
    merged,
    named_fields,
    sampling_fields,
)
from ratchet.models.server.learning import Learned, drops_tools, prefills_of, served_as, to_drop
from ratchet.models.server.responses import INVALID, Failure, draw_of, spent_on_thinking
from ratchet.tasks.messages import as_messages

RETRIES, TIMEOUT_RETRIES = 6, 2
"""A request that timed out has probably been billed, and will probably time out again."""
TOOLS_TOKENS = 512
"""The most that a chat template is taken to add, to explain tools."""
NOTICED_WAIT = 1.0


class Response(NamedTuple):
    body: dict[str, Any]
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

    def bound(self, query: Query) -> int:
        """The most tokens in a prompt that the server has yet to count."""
        return self._bound({"messages": as_messages(self.model.turns(query)), **form_fields(query)})

    def _bound(self, body: Mapping[str, Any]) -> int:
        """No token is shorter than a byte."""
        texts = [m["content"] if len(m) == 2 else json.dumps(m, indent=4) for m in body["messages"]]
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
            vars(learned).update(vars(Learned(learned.refused, learned.takes_n)))
            model.token_limit.thinks = False
        model.token_limit.thinks |= "room to think" in model.store.notes
        learned.takes_n &= listing.dialect.takes_n
        learned.listing = listing

    def body(
        self,
        query: Query,
        seed: int,
        wanted: int,
        dialect: Dialect,
        begun: str = "",
        limit: int | None = None,
    ) -> dict[str, Any]:
        """`begun` is a start of the reply, after any prefill."""
        self._take_note(dialect)
        learned, messages = self.learned, as_messages(self.model.turns(query))
        name = "max_completion_tokens" if "max_tokens" in learned.refused else "max_tokens"
        fields = {"n": wanted if learned.takes_n else 1, "seed": seed}
        fields[name] = self._fitted(query, limit or query.sampling.max_tokens or 0)
        fields |= sampling_fields(query.sampling, dialect)
        fields |= self._form_fields(query)
        if self.model.identity.get("thinking") is False:
            fields = merged(fields, known.NO_THINKING)
        if self.model.token_limit.thinks:  # a stop string would end the reasoning too
            fields.pop("stop", None)
        if messages[-1]["role"] == "assistant":
            fields = merged(fields, prefills_of(self.model.store.notes, dialect).fields)
            start = messages[-1]["content"] + begun
            messages[-1]["content"] = start.rstrip() if learned.trims_prefill else start
        elif begun:
            messages.append({"role": "assistant", "content": begun})
        return {"model": self.model.name, "messages": messages, **fields}

    def _form_fields(self, query: Query) -> dict[str, Any]:
        fields = {name: x for name, x in form_fields(query).items() if name not in self.extra_body}
        listing = self.learned.listing
        if "tools" in fields and listing and drops_tools(listing.own_page):
            raise InputError(
                f"the chat template of server {self.endpoint.url} has no place for tools, and "
                "would leave them out; start it with a --chat-template-file that has"
            )
        return {} if json.dumps(fields.get(FORMAT)) in self.learned.unenforced else fields

    def _take_note(self, dialect: Dialect) -> None:
        if dialect is not known.OTHER:
            self.model.store.note("kind", dialect.name)
        if dialect.stated:
            self.model.store.note("own defaults", dialect.stated)

    async def respond(
        self,
        body_for: Callable[[Dialect], dict[str, Any]],
        insist_on: str | None = None,
        prompt_tokens: int | None = None,
    ) -> Response:
        """Sends a request until it is answered, and without any fields that the server refuses,
        but for one that is insisted on."""
        failures: Counter[bool] = Counter()
        most = None
        while True:
            body: dict[str, Any] = {}
            try:
                body = self._as_taken(body_for(await self._dialect()), insist_on, most)
                return await self._attempt(body, prompt_tokens or self._bound(body))
            except Failure as failure:
                if insist_on and failure.names_only(insist_on):
                    raise
                if smaller := self._smaller_limit(failure, body):
                    most = smaller
                elif not self._learn_from(failure, body):
                    await self._wait_after(failure, failures)

    async def dialect(self) -> Dialect:
        """It waits for a server that is away, as while it loads."""
        failures: Counter[bool] = Counter()
        while True:
            try:
                return await self._dialect()
            except Failure as failure:
                await self._wait_after(failure, failures)

    async def _dialect(self) -> Dialect:
        listing = await self.endpoint.listing(unless_away=True)
        if listing is not self.learned.listing:
            self.tie_to(listing)
        if listing.away:
            raise listing.away
        return listing.dialect

    async def _wait_after(self, failure: Failure, failures: Counter[bool]) -> None:
        """`failures` counts those that were timeouts, and the others."""
        failures[failure.timed_out] += 1
        if not failure.may_pass or failures.total() > RETRIES or failures[True] > TIMEOUT_RETRIES:
            raise failure
        seconds = failure.wait(failures.total() - 1)
        if failure.is_rate_limit and seconds > NOTICED_WAIT:
            said = f"server {self.endpoint.url} limits the rate of requests, so ratchet is waiting"
            warn_once(said, f"first for {seconds:.0f} s: {failure.said[:300]}")
        await asyncio.sleep(seconds)

    def _as_taken(
        self, body: dict[str, Any], insist_on: str | None, most: int | None
    ) -> dict[str, Any]:
        for name in self.learned.refused & body.keys() - {insist_on}:
            if self._can_drop(name, body[name]):
                del body[name]
        if most:
            body |= {name: min(body[name], most) for name in body.keys() & known.LIMITS}
        return merged(body, self.extra_body)

    async def _attempt(self, body: dict[str, Any], prompt_tokens: int) -> Response:
        """Near the end of a total, the limit shrinks to fit. A reply that this cuts is no draw."""
        least = self.model.token_limit.longest_kept or self.model.token_limit.longest
        least = least or ("max_tokens" not in self.model.chosen) * DEFAULT_MAX_TOKENS
        request = Request(self.model, Size(prompt_tokens, limit_in(body)), body.get("n", 1), least)
        async with current_total().request(request):
            request.is_trial, most = self.are_trials, request.most
            body |= dict.fromkeys(body.keys() & known.LIMITS, most.reply)
            try:
                response = await self.endpoint.complete(body, most.reply)
            except Failure as failure:
                if not failure.is_out_of_room:
                    request.end(failure.maybe_billed)
                    raise
                response = spent_on_thinking(most, request.replies)
            choices = response["choices"][: request.replies]
            draws = with_usage(list(map(draw_of, choices)), response.get("usage"))
            paid = request.pay(draws)
        if request.shrunk_by and any(draw.finish == "length" for draw in draws):
            count_as_unused(paid)
            raise Spent(request.shrunk_by)
        return Response(body, choices, draws, paid)

    def _smaller_limit(self, failure: Failure, body: dict[str, Any]) -> int | None:
        if not body or "max_tokens" in self.model.chosen:
            return None
        return self.learned.smaller(limit_in(body), self._bound(body), failure)

    def _can_drop(self, name: str, value: Any) -> bool:
        """A value that was chosen is sent even where another was refused."""
        if name in self.extra_body:
            return False
        if name == "temperature" and name not in self.model.chosen:
            return value in (NEUTRAL[name], self.model.sampling.temperature, Sampling.temperature)
        return name in known.OPTIONAL or (name in NEUTRAL and value == NEUTRAL[name])

    def _learn_from(self, failure: Failure, body: dict[str, Any]) -> bool:
        """Whether the request is worth sending again without what the server refused."""
        if failure.status not in INVALID:
            return False
        learned, name = self.learned, self.model.name
        if FORMAT in body.keys() - self.extra_body.keys() and failure.is_about_the_schema:
            learned.unenforced.add(json.dumps(body[FORMAT]))
            said = f"{name} refuses a schema as {FORMAT}, so the prompt alone asks for it"
            warn_once(said, failure.said[:300])
            return True
        named = named_fields(body, failure.param, failure.said)
        if body.get("n", 1) > 1 and ("n" in named or not (named or failure.about_the_prompt)):
            learned.takes_n = False
            return True
        last = body["messages"][-1]
        ends_in_space = last["role"] == "assistant" and last["content"][-1:].isspace()
        if ends_in_space and "whitespace" in failure.said:
            learned.trims_prefill = True
            return True
        dropped = to_drop(failure, body, self._can_drop)
        if "n" in dropped:
            learned.takes_n = False
        if "temperature" in dropped and body["temperature"] != NEUTRAL["temperature"]:
            self.model.store.note("own temperature", True)
            beside = "".join(
                f" beside {other}" for other in sorted(named & NEUTRAL.keys() - dropped)
            )
            warn_once(f"{name} refuses a temperature{beside}, so it samples at its own")
        if not dropped and (chosen := sorted(named & NEUTRAL.keys())):
            advice = ", ".join(f"{setting}={NEUTRAL[setting]}" for setting in chosen)
            cause = failure.explained(self.endpoint.url, name)
            raise RunError(f"{cause} Or set {advice}.") from None
        learned.refused |= dropped
        return bool(dropped)


def limit_in(body: Mapping[str, Any]) -> int:
    return int(body.get("max_tokens") or body["max_completion_tokens"])
