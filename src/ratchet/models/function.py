"""Any function from a prompt, or from messages, to a reply, as a model."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress
from functools import partial
from threading import Lock
from typing import Any

from ratchet.answers.objects import with_calls
from ratchet.draws.draw import Draw, Query, Sampling, finish_of, text_of
from ratchet.draws.model import Folder, Model, without_echo, workers_for
from ratchet.draws.spending import TEMPLATE_TOKENS, Size, with_usage
from ratchet.draws.totals import Request, current_account, unbilled
from ratchet.errors import ABOUT_ONE_CALL, BadSetup, InputError, RunError, require_positive
from ratchet.runtime.clock import blocking
from ratchet.runtime.jobs import shares_loop
from ratchet.runtime.threads import Limit, Workers
from ratchet.runtime.user_code import source_digest
from ratchet.tasks.messages import Message, copies, with_system
from ratchet.tasks.schemas import offer_of

CODE = "code "
"""Starts the name of a store's note of one version of the function."""

OFFERED = ("schema", "tools")
FAILING_PROMPTS = 100
"""A function that raises on so many prompts in a row stops the run."""

Generate = Callable[..., Any]
"""Returns text, `(text, usage)`, or a dict with `text`. docs/models.md has the forms."""


class FunctionModel(Model):
    """The function owns its randomness and settings. Arms share its draws.

    With no `concurrency`, a plain function is called where the search runs, and an async one
    has no limit.
    """

    billed, is_told_settings = True, False

    def __init__(
        self,
        function: Generate,
        name: str | None = None,
        system: str | None = None,
        store: Folder | None = None,
        concurrency: int | None = None,
        same_model: bool = False,
        largest_reply: int | None = None,
    ) -> None:
        require_positive(concurrency=concurrency)
        identity = {"name": name or getattr(function, "__name__", "function")}
        super().__init__(identity | ({"system": system} if system else {}), Sampling(), store)
        self.function, self.concurrency = function, concurrency or 0
        parameters = _parameters(function)
        self._takes_messages = [p.name for p in parameters[:1]] == ["messages"]
        self._takes = {p.name: p.default is p.empty for p in parameters[1:] if p.name in OFFERED}
        """Those of `OFFERED` that it has parameters for, and whether each must be given."""
        self._code = None if store is None else f"{CODE}{source_digest(function)}"
        self._same_model, self._largest_reply = same_model, largest_reply
        self._failing: set[str] = set()
        """The prompts on which it has raised since its last draw."""
        self.is_plain = concurrency is None
        """Whether it was given as a bare function, and not loaded."""
        self._set_limits()

    def _set_limits(self) -> None:
        self._workers, self._limit = Workers(self.concurrency or 1), Limit(self.concurrency)

    def describe(self) -> dict[str, Any]:
        return {**self.identity, "settings": "the function's own", **self._priced()}

    def conditions(self) -> dict[str, Any]:
        code = {} if self._same_model else {"code": source_digest(self.function)}
        return super().conditions() | code

    async def tie_store(self) -> None:
        """Only the user knows whether an edit makes another model."""
        if self._code is None or self._code in self.store.notes:
            return
        if not self._same_model and any(note.startswith(CODE) for note in self.store.notes):
            raise BadSetup(
                f"the code of {self.name!r} is not that which made its draws in {self.folder}; "
                "give it another name= to draw afresh, or pass same_model=True to keep them"
            )
        self.store.note(self._code, True)

    def turns(self, query: Query) -> list[Message]:
        """A function with no parameter for tools is told of them in the system prompt."""
        is_told = query.tools and "tools" not in self._takes
        return with_system(offer_of(query.tools) if is_told else None, super().turns(query))

    def most(self, query: Query) -> Size:
        """It is known where the user states the largest reply. No token is shorter than a byte."""
        if not self._largest_reply:
            return Size()
        asked = self.render(query).text + query.schema + query.tools
        return Size(len(asked.encode(errors="replace")) + TEMPLATE_TOKENS, self._largest_reply)

    def _arguments(self, query: Query) -> dict[str, Any]:
        given = {name: getattr(query, name) for name in self._takes}
        return {
            n: json.loads(text or "null") for n, text in given.items() if text or self._takes[n]
        }

    async def generate(self, query: Query, seed: int, index: int) -> Draw:
        return await self._call(query, lambda draw: None)

    async def _new_draw(self, query: Query, seed: int, index: int) -> Draw:
        slot = (query.id, seed, index, "")
        return await self._call(query, partial(self.store.keep, query, slot, render=self.render))

    async def _call(self, query: Query, keep: Callable[[Draw], None]) -> Draw:
        """A reply is kept on the thread that gets it, even if nobody waits for it any more."""
        asked = copies(self.turns(query)) if self._takes_messages else self.render(query).text
        more = self._arguments(query)
        total, unbegun, send = current_account(), Lock(), workers_for(self.origin)

        def arrived(reply: object) -> Draw:
            draw = self._draw_of(reply, query)
            keep(draw)
            request.pay([draw])
            return draw

        def begin() -> Any:
            if not unbegun.acquire(blocking=False):
                return None  # it was cancelled
            try:
                total.require_time()
                with self._calling(query):
                    reply = (
                        send(_reply, self, asked, more) if send else self.function(asked, **more)
                    )
                return reply if inspect.isawaitable(reply) else arrived(reply)
            except BaseException:
                request.end(maybe_billed=True)
                raise

        request = await total.set_aside(Request(self, self.most(query)))
        try:
            begun = begin() if send else await self._begin(begin)
        finally:
            if unbegun.acquire(blocking=False):
                request.end(maybe_billed=False)
        if isinstance(begun, Draw):
            return begun
        sent = False
        try:
            async with self._place():
                total.require_time()
                sent = True
                with self._calling(query):
                    reply = await begun
                return arrived(reply)
        finally:
            request.end(maybe_billed=sent)
            if inspect.iscoroutine(begun):
                begun.close()

    async def draw(self, query: Query, seed: int, index: int) -> Draw:
        draw = await super().draw(query, seed, index)
        self._failing.clear()
        return draw

    @contextmanager
    def _calling(self, query: Query) -> Iterator[None]:
        """No total is in force, since what the function returns says what it cost.

        An exception is about this call alone, unless it is about the account, or all calls fail.
        """
        try:
            with unbilled():
                yield
        except Exception as error:
            self._failing.add(query.stream)
            is_fatal = isinstance(error, RunError) or getattr(error, "status_code", 0) in (401, 402)
            if not is_fatal and len(self._failing) < FAILING_PROMPTS:
                error.add_note(ABOUT_ONE_CALL)
            raise

    async def _begin(self, begin: Callable[[], Any]) -> Any:
        is_plain = not inspect.iscoroutinefunction(self.function)
        if is_plain and (self.concurrency or shares_loop()):
            return await self._workers.call(begin)
        with blocking():
            return begin()

    def _place(self) -> AbstractAsyncContextManager[None]:
        return self._limit.place() if self.concurrency else nullcontext()

    def _draw_of(self, reply: object, query: Query) -> Draw:
        if isinstance(reply, tuple) and len(reply) == 2:
            reply = {"text": reply[0], "usage": reply[1]}
        said: dict[str, Any] = {"text": reply}
        if isinstance(reply, Mapping) and reply.keys() & {"text", "tool_calls"}:
            said = {"text": reply.get("content"), **reply}
        if not isinstance(said["text"], str | None):
            kind = type(said["text"]).__name__
            raise InputError(f"{self.name} must return text, or (text, usage), not a {kind}")
        if said.get("finish") == "error":
            return Draw(text_of(said["text"]), "error")
        text = self._with_calls(without_echo(text_of(said["text"]), query), said.get("tool_calls"))
        draw = Draw(text, finish_of(said.get("finish")), reasoning=text_of(said.get("reasoning")))
        return with_usage([draw], said.get("usage") or said)[0]

    def _with_calls(self, text: str, calls: Any) -> str:
        """A provider's client gives calls as pydantic objects."""
        try:
            plain = [c.model_dump() if hasattr(c, "model_dump") else c for c in calls or ()]
            return with_calls(text, plain)
        except (AttributeError, KeyError, TypeError):
            wanted = "a list of calls, each with a name and JSON arguments"
            raise InputError(
                f"{self.name}'s tool_calls must be {wanted}, not {calls!r:.80}"
            ) from None

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k not in ("_workers", "_limit")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._set_limits()


async def _reply(model: FunctionModel, asked: object, more: dict[str, Any]) -> object:
    """What a worker does for a draw."""
    reply = await model._begin(partial(model.function, asked, **more))
    return await reply if inspect.isawaitable(reply) else reply


def _parameters(function: Generate) -> list[inspect.Parameter]:
    with suppress(ValueError):  # built-ins have no signature
        return list(inspect.signature(function).parameters.values())
    return []


def as_model(model: object) -> Model:
    """A log gives its own."""
    if isinstance(logged := getattr(model, "_as_model", None), Model):
        return logged
    if not callable(model):
        raise InputError(f"{model!r} is not a model; use rt.load(...) or a function of the prompt")
    return model if isinstance(model, Model) else FunctionModel(model)
