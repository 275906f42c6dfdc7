"""Draws from any OpenAI-compatible chat endpoint."""

import asyncio
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ratchet.draws.draw import Draw, Query, Rendered, Sampling, before_stop, digest
from ratchet.draws.model import Folder, Model, without_echo
from ratchet.draws.spending import Size
from ratchet.draws.totals import count_as_unused, current_total
from ratchet.errors import InputError, warn_once
from ratchet.models.server.endpoint import Endpoint, Listing
from ratchet.models.server.failures import Failure
from ratchet.models.server.fields import NEUTRAL, OTHER, OWN
from ratchet.models.server.learning import PREFILLS, Learned, prefills_of
from ratchet.models.server.pace import Pace
from ratchet.models.server.requests import Requests
from ratchet.models.server.trials import cuts_prompt, settle_prefills, thinks_unseen
from ratchet.runtime.threads import in_background
from ratchet.tasks.messages import Message, transcript, with_system

KEPT_SIZES = 4096
ROUND_CONTEXT = 1024
"""On any server, a prompt of just so many tokens, or a multiple, may have been cut to fit."""
LONG_PREFILL = 3
"""A reply that repeats a prefill of so many characters is taken to echo it, on any server."""
SENTENCE = 6
"""Words before a stop string, from which a reply could be the start of reasoning."""


@dataclass
class _Together:
    """Draws of one stream that were asked for side by side."""

    indices: list[int] = field(default_factory=list)
    request: asyncio.Task[dict[int, Draw]] = field(init=False)
    waiting: int = 0


class ChatModel(Model):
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
        self._learned = Learned()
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
        if notes.get("continues") and notes.get(PREFILLS, {}).get("continues") is False:
            said["prefill"] = "sent as an assistant message, which the server does not continue"
        if notes.get("own temperature") and "temperature" not in self.chosen:
            said["temperature"] = "the model's own, since it takes no other"
        if "room to think" in notes and "max_tokens" not in self.chosen:
            said["room to think"] = notes["room to think"]
        if self._learned.ceiling:
            said["most tokens in a request"] = self._learned.ceiling
        return said | {name: notes[name] for name in ("kind", "own defaults") if name in notes}

    def turns(self, query: Query) -> list[Message]:
        if not (query.prefill and self.store.notes.get("continues")):
            return super().turns(query)
        asked = with_system(self.identity["system"] or None, query.turns)
        return [*asked, Message(role="assistant", content=query.prefill)]

    def render(self, query: Query) -> Rendered:
        return Rendered(transcript(self.turns(query)))

    @property
    def requests(self) -> Requests:
        return Requests(self, self.endpoint, self.extra_body, self._learned)

    def most(self, query: Query) -> Size:
        counted = self._learned.prompt_sizes.get(query.id)
        return Size(counted or self.requests.bound(query), query.sampling.max_tokens or 0)

    async def draw(self, query: Query, seed: int, index: int) -> Draw:
        draw, sizes = await super().draw(query, seed, index), self._learned.prompt_sizes
        if len(sizes) >= KEPT_SIZES:
            sizes.clear()
            self._learned.cut.clear()
        sizes[query.id] = draw.usage.prompt
        return draw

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
            self.requests.tie_to(listing)
            if listing.away and self.store.files:
                warn_once(
                    f"server {self.url} is away, so the stored draws of {self.name} are those of "
                    "the model that it last had"
                )

    async def generate(self, query: Query, seed: int, index: int) -> Draw:
        return (await in_background(self._request(query, seed, [index], keep=False)))[index]

    async def _new_draw(self, query: Query, seed: int, index: int) -> Draw:
        """Draws that are asked for in one turn of the loop go in one request, where that works."""
        if self._learned.most_replies == 1:
            return (await in_background(self._request(query, seed, [index])))[index]
        stream = (asyncio.get_running_loop(), current_total(), query.id, query.limit_by, seed)
        together = self._gathering.get(stream)
        if together is None or len(together.indices) >= self._learned.most_replies:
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
        try:
            if query.prefill:
                await settle_prefills(self.requests)
            async with self.endpoint.place():
                attempt = partial(self._replies, query, own_seed)
                draws = await self.token_limit.draw(self, query, len(indices), attempt)
                if len(draws) > 1:
                    draws = [d._replace(usage=d.usage._replace(request=own_seed)) for d in draws]
                drawn = dict(zip(indices, draws, strict=False))
                for index, draw in drawn.items() if keep else ():
                    slot = self._slot_for(query, (query.id, seed, index, ""))
                    self.store.keep(query, slot, draw, self.render)
        except Failure as failure:
            return dict.fromkeys(indices, Draw(failure.explained(self.url, self.name), "error"))
        return drawn

    async def _replies(self, query: Query, seed: int, wanted: int, limit: int) -> list[Draw]:
        requests, learned = self.requests, self._learned
        while not learned.cut.get(query.id):
            response = await requests.respond(query, {"seed": seed}, replies=wanted, limit=limit)
            body, _, draws, paid = response
            if len(draws) < body.get("n", 1):
                learned.most_replies = 1
            if body["messages"][-1]["role"] == "assistant":
                draws = list(map(_as_continued, draws))
            is_spoilt = await self._was_cut(query, draws[0])
            is_spoilt = is_spoilt or await self._stopped_thinking(query, body, draws)
            if not is_spoilt:
                return [self._trimmed(draw, query) for draw in draws]
            count_as_unused(paid)
            limit = max(limit, self.token_limit.current(query))
        cure = "raise its context, as with OLLAMA_CONTEXT_LENGTH or num_ctx"
        return [Draw(f"server {self.url} cuts this prompt, which is too long; {cure}", "error")]

    async def _was_cut(self, query: Query, draw: Draw) -> bool:
        listing = self._learned.listing
        if not (listing and (counted := draw.usage.prompt)):
            return False
        is_suspect = listing.dialect.may_cut or counted % ROUND_CONTEXT == 0
        return is_suspect and await cuts_prompt(self.requests, query, counted)

    async def _stopped_thinking(
        self, query: Query, body: dict[str, Any], draws: list[Draw]
    ) -> bool:
        """Find out if the model thinks, and return whether a stop string ended its reasoning."""
        stops = "stop" in body
        if any(draw.has_thought for draw in draws):
            self.requests.found_thinking()
            return stops and not all(draw.text for draw in draws)
        is_cut = query.limit_by != "model" and any(draw.finish == "length" for draw in draws)
        is_stopped = stops and any(len(draw.text.split()) >= SENTENCE for draw in draws)
        may_think = body["messages"][-1]["role"] != "assistant" and "thinking" not in self.identity
        if may_think and (is_cut or is_stopped):
            return await thinks_unseen(self.requests) and is_stopped
        return False

    def _trimmed(self, draw: Draw, query: Query) -> Draw:
        """Without a repeated prefill, and cut at a stop string that the server did not apply."""
        if draw.finish not in ("stop", "length"):
            return draw
        text, listing = draw.text, self._learned.listing
        if not self.store.notes.get("continues"):
            text = without_echo(text, query.prefill)
        elif prefills_of(self.store.notes, listing.dialect if listing else OTHER).echoes:
            text = text.removeprefix(query.prefill)
        elif len(query.prefill.strip()) >= LONG_PREFILL:
            text = without_echo(text, query.prefill)
        kept = before_stop(text, query.sampling.stop or ())
        return draw._replace(text=kept, finish=draw.finish if kept == text else "stop")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {
            "_gathering": {},
            "_listing": {},
            "_learned": replace(
                self._learned, listing=None, pace=Pace(), answered=None, answered_at=0
            ),
        }


def _as_continued(draw: Draw) -> Draw:
    """A reasoning parser that waits for a closing tag takes the whole of such a reply."""
    if draw.text or not draw.reasoning or draw.finish != "stop":
        return draw
    return draw._replace(text=draw.reasoning, reasoning="", usage=draw.usage._replace(reasoning=0))


def _checked(extra_body: Mapping[str, Any]) -> dict[str, Any]:
    try:
        fields = dict(json.loads(json.dumps(dict(extra_body))))
    except (TypeError, ValueError):
        raise InputError("extra_body must be a dict of JSON values") from None
    if taken := sorted(fields.keys() & {*OWN, *NEUTRAL}):
        raise InputError(f"extra_body cannot set {taken[0]}, which ratchet sets from its arguments")
    return fields


def _without_secrets(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(inner, f"{name} {key}") for key, inner in value.items()}
    if isinstance(value, list):
        return [_without_secrets(inner, name) for inner in value]
    secret = isinstance(value, str) and re.search("key|token|secret|auth|pass|cred", name, re.I)
    return "[key]" if secret else value
