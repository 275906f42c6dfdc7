"""A model on any OpenAI-compatible chat endpoint."""

import asyncio
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from ratchet.errors import InputError, RunError, warn_once
from ratchet.models import fields as known
from ratchet.models.draws import Draw, Query, Rendered, Sampling, before_stop, digest
from ratchet.models.endpoint import Endpoint, Listing
from ratchet.models.fields import NEUTRAL, Dialect, merged, named_fields, sampling_fields
from ratchet.models.model import Folder, Model, without_echo
from ratchet.models.responses import INVALID, Failure, draw_of
from ratchet.models.served import served_as
from ratchet.models.spending import Amount, Size
from ratchet.models.totals import count_as_unused, current_total
from ratchet.models.usage import with_usage
from ratchet.tasks.messages import Turn, as_messages, transcript, with_system
from ratchet.threads import in_background

THINKING_ROOM = 8192
"""Tokens that a model that thinks gets on top of a limit that the user did not choose."""
MOST_CHOICES = 32
RETRIES = 6
KEPT_SIZES = 4096
TEMPLATE_TOKENS, TURN_TOKENS = 64, 8
"""The most that a chat template is taken to add: to a prompt, and to each of its turns."""


@dataclass
class _Learned:
    """What the server has shown of itself. A model's copies share it."""

    refused: set[str] = field(default_factory=set)
    takes_n: bool = True
    thinks: bool = False
    prompt_sizes: dict[str, int | None] = field(default_factory=dict)
    """By query id, as the server counted them."""
    listing: Listing | None = None
    """The one to which the store was last tied."""
    lacks: str = ""
    """Why its replies cannot be ranked, if that was tried."""


@dataclass
class _Together:
    """Draws of one stream that were asked for side by side."""

    indices: list[int] = field(default_factory=list)
    request: asyncio.Task[dict[int, Draw]] = field(init=False)
    waiting: int = 0


class Response(NamedTuple):
    body: dict[str, Any]
    """Of the request."""
    choices: list[dict[str, Any]]
    draws: list[Draw]
    paid: Amount


class ServerModel(Model):
    """Every request has its own seed, and all settings spelt out.

    Servers differ in their defaults and ignore what they do not know, so a report gives the
    settings as requested, not as enforced. Retries cost no calls or generations.
    """

    billed = True

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        system: str | None,
        sampling: Sampling,
        store: Folder | None,
        extra_body: Mapping[str, Any],
        options: Mapping[str, bool],
    ) -> None:
        """`options` has `thinking` and `continue_prefill`, where they were given."""
        identity = {"name": name, "server": endpoint.url, "system": system, **options}
        self.extra_body = _checked(extra_body)
        if self.extra_body:  # it shapes the draws, and may hold a secret
            identity["extra_body"] = digest(self.extra_body)
        super().__init__(identity, sampling, store)
        self.endpoint, self.url, self.concurrency = endpoint, endpoint.url, endpoint.concurrency
        self.timeout = endpoint.timeout
        self._learned = _Learned()
        self._gathering: dict[tuple[object, ...], _Together] = {}
        self._listing: dict[asyncio.AbstractEventLoop, asyncio.Task[Listing]] = {}

    def describe(self) -> dict[str, Any]:
        notes, said = self.store.notes, super().describe()
        said |= {"chat_template": "the server's", "settings": "as requested, not as enforced"}
        if self.extra_body:
            said["extra_body"] = _without_secrets(self.extra_body)
        if self._learned.refused:
            said["refused"] = sorted(self._learned.refused)
        if "continues" in notes:
            said["prefill"] = "continued" if notes["continues"] else "put in the user's message"
        if notes.get("own temperature") and "temperature" not in self.chosen:
            said["temperature"] = "the model's own, since it takes no other"
        if "room to think" in notes and "max_tokens" not in self.chosen:
            said["room to think"] = notes["room to think"]
        return said | {name: notes[name] for name in ("kind", "own defaults") if name in notes}

    def turns(self, query: Query) -> list[Turn]:
        if not (query.prefill and self.store.notes.get("continues")):
            return super().turns(query)
        asked = with_system(self.identity["system"] or None, query.turns)
        return [*asked, Turn("assistant", query.prefill)]

    def render(self, query: Query) -> Rendered:
        return Rendered(transcript(self.turns(query)))

    def most(self, query: Query) -> Size:
        counted = self._learned.prompt_sizes.get(query.id)
        return Size(counted or self._bound(as_messages(self.turns(query))), self._limit(query))

    def _bound(self, messages: list[dict[str, str]]) -> int:
        """For a prompt that the server has yet to count. No token is shorter than a byte."""
        texts = [message["content"] for message in messages]
        texts += [json.dumps(self.extra_body)] if self.extra_body else []  # it may hold tools
        return TEMPLATE_TOKENS + sum(len(t.encode(errors="replace")) + TURN_TOKENS for t in texts)

    async def draw(self, query: Query, seed: int, index: int) -> Draw:
        draw, sizes = await super().draw(query, seed, index), self._learned.prompt_sizes
        if len(sizes) >= KEPT_SIZES:
            sizes.clear()
        sizes[query.id] = draw.prompt_usage
        return draw

    def _limit(self, query: Query) -> int:
        room = THINKING_ROOM if self._learned.thinks and "max_tokens" not in self.chosen else 0
        return (query.sampling.max_tokens or 0) + room

    async def tie_store(self) -> None:
        """Draws wait together, and go on in order, so that one request can still make them."""
        loop = asyncio.get_running_loop()
        while (listing := self.endpoint.fresh_listing) is None or loop in self._listing:
            if loop not in self._listing:
                self._listing[loop] = loop.create_task(in_background(self.endpoint.listing()))
                self._listing[loop].add_done_callback(lambda _: self._listing.pop(loop))
            asking = self._listing[loop]
            await asyncio.wait([asking])  # it yields even if that is done, so the callback can run
            asking.result()
        if listing is not self._learned.listing:
            self._tie_to(listing)
            if listing.away and self.store.files:
                warn_once(
                    f"server {self.url} is away, so the stored draws of {self.name} are those of "
                    "the model that it last had"
                )

    def _tie_to(self, listing: Listing) -> None:
        served = None if listing.away else served_as(self.name, listing.models, listing.own_page)
        if served and self.store.tie(served):
            warn_once(f"server {self.url} now has another model as {self.name}, so it draws afresh")
            self._learned.thinks, self._learned.lacks = False, ""
            self._learned.prompt_sizes.clear()
        self._learned.thinks |= "room to think" in self.store.notes
        self._learned.listing = listing

    async def generate(self, query: Query, seed: int, index: int) -> Draw:
        return (await in_background(self._request(query, seed, [index], keep=False)))[index]

    async def _new_draw(self, query: Query, seed: int, index: int) -> Draw:
        """Draws that are asked for in one turn of the loop go in one request, where that works."""
        if not self._learned.takes_n:
            return (await in_background(self._request(query, seed, [index])))[index]
        stream = (asyncio.get_running_loop(), current_total(), query.id, seed)
        together = self._gathering.get(stream)
        if together is None or len(together.indices) == MOST_CHOICES:
            together = self._gathering[stream] = _Together()
            together.request = asyncio.create_task(self._send(together, stream, query, seed))
        together.indices.append(index)
        together.waiting += 1
        try:
            drawn = await asyncio.shield(together.request)
        finally:
            together.waiting -= 1
            if not together.waiting:
                self._close(together, stream)
                together.request.cancel()
        return drawn[index] if index in drawn else await self._new_draw(query, seed, index)

    def _close(self, together: _Together, stream: tuple[object, ...]) -> None:
        if self._gathering.get(stream) is together:
            del self._gathering[stream]

    async def _send(
        self, together: _Together, stream: tuple[object, ...], query: Query, seed: int
    ) -> dict[int, Draw]:
        self._close(together, stream)
        return await in_background(self._request(query, seed, together.indices))

    async def _request(
        self, query: Query, seed: int, indices: list[int], keep: bool = True
    ) -> dict[int, Draw]:
        """At least the first of these draws, stored on arrival whatever the caller is doing."""
        own_seed = int(digest(query.stream, seed, indices[0]), 16) % (2**31 - 1) + 1
        async with self.endpoint.place():
            try:
                draws = await self._replies(query, own_seed, len(indices))
            except Failure as failure:
                cause = failure.explained(self.url, self.name)
                if not failure.about_the_prompt:
                    raise RunError(cause) from None
                return dict.fromkeys(indices, Draw(cause, "error"))
            if len(draws) > 1:
                draws = [draw._replace(request=own_seed) for draw in draws]
            drawn = dict(zip(indices, draws, strict=False))
            for index, draw in drawn.items() if keep else ():
                self.store.keep(query, (query.id, seed, index, ""), draw, self.render)
        return drawn

    async def _replies(self, query: Query, seed: int, wanted: int) -> list[Draw]:
        while True:
            body_for = partial(self._body, query, seed, wanted)
            counted = self._learned.prompt_sizes.get(query.id)
            body, _, draws, paid = await self.respond(body_for, prompt_tokens=counted)
            if len(draws) < body.get("n", 1):
                self._learned.takes_n = False
            if any(draw.reasoning or draw.reasoning_usage for draw in draws):
                self._found_thinking()
                had_room = _limit_in(body) >= self._limit(query)
                cut_off = not had_room and any(draw.finish == "length" for draw in draws)
                stopped = "stop" in body and not all(draw.text for draw in draws)
                if cut_off or stopped:
                    count_as_unused(paid)
                    continue
            return [self._trimmed(draw, query) for draw in draws]

    async def respond(
        self,
        body_for: Callable[[Dialect], dict[str, Any]],
        insist_on: str | None = None,
        prompt_tokens: int | None = None,
    ) -> Response:
        """Sends a request until it is answered, and without any fields that the server refuses,
        but for one that is insisted on."""
        failures = count()
        while True:
            listing = await self.endpoint.listing(unless_away=True)
            if listing is not self._learned.listing:
                self._tie_to(listing)
            body: dict[str, Any] = {}
            try:
                if listing.away:
                    raise listing.away
                body = body_for(listing.dialect)
                return await self._attempt(body, prompt_tokens or self._bound(body["messages"]))
            except Failure as failure:
                if insist_on and insist_on in f"{failure.param} {failure.said}":
                    raise
                if self._learn_from(failure, body):
                    continue
                if not failure.may_pass or (attempt := next(failures)) == RETRIES:
                    raise
                await asyncio.sleep(failure.wait(attempt))

    async def _attempt(self, body: dict[str, Any], prompt_tokens: int) -> Response:
        most = Size(prompt_tokens, _limit_in(body))
        async with current_total().request(self, most, body.get("n", 1)) as request:
            if "n" in body:
                body["n"] = request.replies
            try:
                response = await self.endpoint.complete(body, most.reply)
            except Failure as failure:
                request.end(failure.maybe_billed)
                raise
            choices = response["choices"][: request.replies]
            draws = with_usage(list(map(draw_of, choices)), response.get("usage"))
            return Response(body, choices, draws, request.pay(draws))

    def _take_note(self, dialect: Dialect, query: Query) -> None:
        """A store keeps to the way in which its first prefill was sent."""
        self._learned.takes_n &= dialect.takes_n
        if dialect is not known.OTHER:
            self.store.note("kind", dialect.name)
        if dialect.stated:
            self.store.note("own defaults", dialect.stated)
        if query.prefill:
            self.store.note("continues", self.identity.get("continue_prefill", dialect.continues))

    def _found_thinking(self) -> None:
        self._learned.thinks = True
        if "max_tokens" not in self.chosen:
            self.store.note("room to think", THINKING_ROOM)
        if self.identity.get("thinking") is False:
            warn_once(f"{self.name} still thinks; see its server's docs, and use extra_body")

    def _body(self, query: Query, seed: int, wanted: int, dialect: Dialect) -> dict[str, Any]:
        self._take_note(dialect, query)
        learned, turns = self._learned, self.turns(query)
        limit = "max_completion_tokens" if "max_tokens" in learned.refused else "max_tokens"
        fields = {"n": wanted if learned.takes_n else 1, "seed": seed, limit: self._limit(query)}
        fields = merged(fields, sampling_fields(query.sampling, dialect))
        if self.identity.get("thinking") is False:
            fields = merged(fields, known.NO_THINKING)
        if learned.thinks:  # a stop string would end the reasoning too
            fields.pop("stop", None)
        if turns[-1].role == "assistant":
            fields = merged(fields, dialect.to_continue)
        for name in learned.refused & fields.keys():
            if self._can_drop(name, fields[name]):
                del fields[name]
        return merged(
            {"model": self.name, "messages": as_messages(turns), **fields}, self.extra_body
        )

    def _can_drop(self, name: str, value: Any) -> bool:
        """A value that was chosen is sent even where another was refused."""
        if name in self.extra_body:
            return False
        if name == "temperature" and name not in self.chosen:
            return value in (NEUTRAL[name], self.sampling.temperature, Sampling.temperature)
        return name in known.OPTIONAL or (name in NEUTRAL and value == NEUTRAL[name])

    def _learn_from(self, failure: Failure, body: dict[str, Any]) -> bool:
        """Whether the request is worth sending again without what the server refused."""
        if failure.status not in INVALID:
            return False
        named = named_fields(body, failure.param, failure.said)
        if body.get("n", 1) > 1 and ("n" in named or not (named or failure.about_the_prompt)):
            self._learned.takes_n = False
            return True
        dropped = {name for name in named if self._can_drop(name, body[name])}
        if "max_tokens" in body and "max_completion_tokens" in failure.said:
            dropped.add("max_tokens")
        if "n" in dropped:
            self._learned.takes_n = False
        if "temperature" in dropped and body["temperature"] != NEUTRAL["temperature"]:
            self.store.note("own temperature", True)
            warn_once(f"{self.name} refuses a temperature, so it samples at its own")
        if not dropped and (chosen := sorted(named & NEUTRAL.keys())):
            advice = ", ".join(f"{name}={NEUTRAL[name]}" for name in chosen)
            raise RunError(f"{failure.explained(self.url, self.name)} Or set {advice}.") from None
        self._learned.refused |= dropped
        return bool(dropped)

    def _trimmed(self, draw: Draw, query: Query) -> Draw:
        """Without a repeated prefill, and cut at a stop string that the server did not apply."""
        if draw.finish not in ("stop", "length"):
            return draw
        if not self.store.notes.get("continues"):
            text = without_echo(draw.text, query)
        else:
            echoes = self._learned.listing and self._learned.listing.dialect.echoes
            text = draw.text.removeprefix(query.prefill) if echoes else draw.text
        kept = before_stop(text, query.sampling.stop or ())
        return draw._replace(text=kept, finish=draw.finish if kept == text else "stop")

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {
            "_gathering": {},
            "_listing": {},
            "_learned": replace(self._learned, listing=None),
        }


def _limit_in(body: Mapping[str, Any]) -> int:
    return int(body.get("max_tokens") or body["max_completion_tokens"])


def _checked(extra_body: Mapping[str, Any]) -> dict[str, Any]:
    try:
        fields = dict(json.loads(json.dumps(dict(extra_body))))
    except (TypeError, ValueError):
        raise InputError("extra_body must be a dict of JSON values") from None
    if taken := sorted(fields.keys() & {*known.OWN, *NEUTRAL}):
        raise InputError(f"extra_body cannot set {taken[0]}, which ratchet sets from its arguments")
    return fields


def _without_secrets(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(inner, f"{name} {key}") for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_secrets(inner, name) for inner in value]
    secret = isinstance(value, str) and re.search("key|token|secret|auth|pass|cred", name, re.I)
    return "[key]" if secret else value
