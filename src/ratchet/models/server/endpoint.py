"""The connection to an OpenAI-compatible server. It holds the key, which goes nowhere else."""

import asyncio
import math
import os
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from ratchet.draws.totals import Spent
from ratchet.errors import InputError, printable, require_above_zero, require_positive
from ratchet.models.server.credentials import (
    KEY_VARIABLE,
    NO_KEY,
    base_url,
    hidden,
    is_openai,
    keep_to,
)
from ratchet.models.server.failures import Failure
from ratchet.models.server.fields import OTHER, Dialect, dialect_of, limit_in
from ratchet.models.server.responses import Completion, completion_of
from ratchet.models.server.responses_api import as_request
from ratchet.runtime.clock import queueing, served
from ratchet.runtime.jobs import call_began

T = TypeVar("T")

COOLING = 0.25
"""Seconds for which a cancelled request's place stays empty. Cancellations arrive one by one, and
a request in the queue must not go out just before its own."""
FRESH_SECONDS = 10
"""For so long, a server on another machine is taken to have the model that it last listed."""
TIMEOUT, SLOW_RATE = 120, 10
"""By default an attempt gets so many seconds, and time for its reply at so many tokens a second.
One that is given up too soon is paid for again."""
LISTING_TIMEOUT = CONNECT_TIMEOUT = 30
LOOPBACK = ("localhost", "127.0.0.1", "::1")
ERROR_FIELDS = ("message", "code", "type", "details", "metadata")
"""The fields of an error's body that explain it. OpenRouter puts its provider's in `metadata`."""


class Listing(NamedTuple):
    """What a server said of itself and its models."""

    at: float
    dialect: Dialect = OTHER
    models: Any = None
    own_page: Any = None
    away: Failure | None = None


async def _within(seconds: float, request: Callable[..., Awaitable[T]]) -> T:
    """The client's own timeout is for each read, which a server that drips never exceeds."""
    import openai

    try:
        async with asyncio.timeout(seconds):
            return await request(options={"timeout": openai.Timeout(None, connect=CONNECT_TIMEOUT)})
    except TimeoutError:
        raise TimeoutError(f"no reply within {seconds:,g} s") from None


@dataclass(eq=False)
class Endpoint:
    """Its requests are made on the background loop, so all callers share one `concurrency`."""

    url: str
    api_key: str | None = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    concurrency: int
    timeout: float | None

    def __post_init__(self) -> None:
        require_positive(concurrency=self.concurrency)
        require_above_zero(timeout=self.timeout)
        self.url = base_url(self.url)
        self._places = asyncio.Semaphore(self.concurrency)
        self.trying = asyncio.Lock()
        """Held while the server's abilities are tried, so that one search does it for all."""
        self.trying_thought = asyncio.Lock()
        """As `trying`, for a trial by a request that holds its place already."""
        self._listed = Listing(-math.inf)
        self._asking: asyncio.Task[Listing] | None = None
        for name, value in {**self.headers, "api_key": self._key}.items():
            if not (isinstance(value, str) and f"{name}{value}".isascii()):
                raise InputError(f"{name!r} must be ASCII text, to be sent in a header")
            if not f"{name}{value}".isprintable():
                raise InputError(f"{name!r} has a line end or a control character in it")

    @property
    def _key(self) -> str:
        usual = os.environ.get(KEY_VARIABLE, "") if is_openai(self.url) else ""
        return (usual if self.api_key is None else self.api_key).strip() or NO_KEY

    @cached_property
    def _client(self) -> Any:
        """It never retries, since each attempt must be paid for out of any total."""
        import openai

        own = {"Authorization": f"Bearer {self._key}", **self.headers}
        http = openai.DefaultAsyncHttpxClient(
            event_hooks={"request": [partial(keep_to, self.url, own)]}
        )
        loop = asyncio.get_running_loop()
        closing = weakref.finalize(
            self, lambda: asyncio.run_coroutine_threadsafe(http.aclose(), loop)
        )
        closing.atexit = False
        return openai.AsyncOpenAI(
            base_url=self.url,
            api_key=self._key,
            default_headers=self.headers,
            max_retries=0,
            http_client=http,
        )

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        """One of the `concurrency` places for a request."""
        with queueing():
            await self._places.acquire()
        try:
            yield
        except Spent:
            self._places.release()
            raise
        except BaseException:
            asyncio.get_running_loop().call_later(COOLING, self._places.release)
            raise
        self._places.release()

    async def complete(self, body: dict[str, Any], as_response: bool) -> Completion:
        """Make one attempt at a chat completion, or `as_response` through the Responses API."""
        import openai

        seconds = self.timeout or TIMEOUT + limit_in(body) / SLOW_RATE
        path, body = (
            ("/responses", as_request(body)) if as_response else ("/chat/completions", body)
        )

        async def post(options: Any) -> Completion:
            reading = {"cast_to": object, "stream": True, "stream_cls": openai.AsyncStream[object]}
            async with await self._client.post(
                path, body=body, options=options, **reading
            ) as stream:
                return await completion_of(stream)

        try:
            with served():
                return await _within(seconds, post)
        except Exception as error:  # a response of the wrong shape may raise anything
            failure = self._failure(error)
            if failure.is_away:  # it may come back with other weights
                self._listed = self._listed._replace(at=-math.inf)
            raise failure from None

    @property
    def fresh_listing(self) -> Listing | None:
        """One that is recent enough for the call that the user is making."""
        is_near = urlsplit(self.url).hostname in LOOPBACK
        oldest = call_began() - (0 if is_near else FRESH_SECONDS)
        return self._listed if self._listed.at >= oldest else None

    async def listing(self, unless_away: bool = False) -> Listing:
        """The latest if it is fresh, and otherwise a new one."""
        known = self.fresh_listing
        if known and not (unless_away and known.away):
            return known
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._list())
        return await asyncio.shield(self._asking)

    async def _list(self) -> Listing:
        try:
            models = await self._get("/models")
            dialect = dialect_of(models)
            beside = self.url.removesuffix("/v1") + dialect.own_page
            own_page = await self._get(beside) if dialect.own_page else None
            self._listed = Listing(time.monotonic(), dialect, models, own_page)
        except Failure as failure:
            # A list that is busy may hide a server that works, and it is soon asked for again.
            away = failure if failure.is_away else None
            self._listed = self._listed._replace(at=time.monotonic(), away=away)
        return self._listed

    async def _get(self, path: str) -> Any:
        """None where the server has no such page."""
        import openai

        seconds = min(self.timeout or TIMEOUT, LISTING_TIMEOUT)
        try:
            return await _within(seconds, partial(self._client.get, path, cast_to=object))
        except (openai.OpenAIError, ValueError, TimeoutError) as error:
            failure = self._failure(error)
            if failure.may_pass and failure.status != HTTPStatus.BAD_GATEWAY:
                raise failure from None
            return None

    def _failure(self, error: Exception) -> Failure:
        """Wrap a client error, adding the parts of its body that the client's message omits."""
        body: Any = getattr(error, "body", None)
        said = str(error)
        has_message = isinstance(body, dict) and "message" in body
        for part in map(body.get, ERROR_FIELDS) if has_message else [body]:
            if part and str(part) not in said:
                said += f" - {part}"
        said = hidden(said[:4000], [self._client.api_key, *self.headers.values()])
        return Failure(error, printable(" ".join(said.split())))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process makes its own connections."""
        return Endpoint, tuple(getattr(self, each.name) for each in fields(self))
