"""What a failed request means, how long to wait after it, and the pace that a rate limit allows.

A failure's status decides its kind, so that an unknown error is handled too.
"""

import asyncio
import math
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from random import SystemRandom
from typing import Any, NamedTuple

from ratchet.draws.totals import current_account
from ratchet.runtime.clock import queueing

INVALID = (400, 422)
"""The statuses with which a server finds fault with the fields of a request."""
BUSY = (408, 409, 503, 529)
LONGEST_PAUSE, LONGEST_ASKED = 8, 600
_DELAY = re.compile(r"(?:retryDelay\W+|(?:try again|retry) in )((?:[\d.]+(?:ms|[hms]))+)\b", re.I)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_TOO_LARGE = re.compile(
    r"context|too large|max_model_len|max_(?:completion_)?tokens\W+must be less"
    r"|(?i:max\w*tokens\b[^.]{0,80}?\d{4})"
)
_FLAGGED = re.compile(r"policy|flagged|moderation|safety|content.?filter|invalid_prompt", re.I)


class Kind(Enum):
    ACCOUNT = auto()
    """The credentials are bad, or there is no credit."""
    TOO_LARGE = auto()
    FLAGGED = auto()
    """A content filter refused it. To send it again could count against the account."""
    REFUSED = auto()
    """The server finds any other fault with the request."""
    RATE_LIMIT = auto()
    TIMEOUT = auto()
    SERVER_ERROR = auto()
    """This includes a lost connection, and a response that cannot be read."""


class BadResponse(Exception):
    """A response with status 200 that holds no reply. Its `body` is the error in it, or all."""

    def __init__(self, body: object) -> None:
        super().__init__("the response holds no reply")
        self.body = body


class Failure(Exception):
    """A request that failed. `cause` is the server's message, with any key taken out."""

    def __init__(self, error: Exception, cause: str) -> None:
        import openai

        body = getattr(error, "body", None)
        self.details: dict[str, Any] = body if isinstance(body, dict) else {}
        self.cause, self.param = cause, self.details.get("param")
        self._headers = getattr(getattr(error, "response", None), "headers", {})
        self.status: int | None = getattr(error, "status_code", None)
        if not (self.status or isinstance(error, openai.APIConnectionError | TimeoutError)):
            code = self.details.get("code")  # an error inside a response, or a stream
            self.status = code if code in range(400, 600) else 502
        self.retry_after = min(self._retry_after(), LONGEST_ASKED)
        """The seconds to wait that the server names, in a header or in its message, or else 0."""
        self.kind = Kind.TIMEOUT if isinstance(error, TimeoutError) else self._kind()
        self.is_transient = self.kind in (Kind.RATE_LIMIT, Kind.TIMEOUT, Kind.SERVER_ERROR)
        self.is_away = self.status in (None, 503)
        """Whether the server may be starting again."""
        is_unsent = type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout")
        self.maybe_billed = self.is_transient and not (
            is_unsent or self.status in (*BUSY, 402, 429)
        )
        """Whether the model may have worked on it, as before a timeout or a gateway's error."""

    def _kind(self) -> Kind:
        """OpenAI gives status 429 to an empty account, and to a request that its limit can never
        allow. OpenRouter's 402 names a wait if it is only about the requests in flight."""
        status, cause = self.status or 503, self.cause
        if (
            status == 401
            or "insufficient_quota" in cause
            or (status == 402 and not self.retry_after)
        ):
            return Kind.ACCOUNT
        if status in (402, 429):
            return Kind.TOO_LARGE if "too large" in cause else Kind.RATE_LIMIT
        if status == 413 or (status in INVALID and _TOO_LARGE.search(cause)):
            return Kind.TOO_LARGE
        if status < 500 and _FLAGGED.search(cause):
            return Kind.FLAGGED
        if status in (504, 524):  # the second is Cloudflare's
            return Kind.TIMEOUT
        is_transient = status in BUSY or (status >= 500 and status != 501)
        is_final = self._headers.get("x-should-retry") == "false"
        return Kind.SERVER_ERROR if is_transient and not is_final else Kind.REFUSED

    def _retry_after(self) -> float:
        with suppress(KeyError, ValueError):
            return float(self._headers["retry-after-ms"]) / 1000
        with suppress(KeyError, ValueError):
            return float(self._headers["retry-after"])
        with suppress(KeyError, ValueError):
            return parsedate_to_datetime(self._headers["retry-after"]).timestamp() - time.time()
        delay = _DELAY.search(self.cause)
        parts = re.findall(r"(\d+(?:\.\d+)?)(ms|[hms])", delay[1].lower()) if delay else []
        return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)

    def wait(self, earlier: int) -> float:
        """Return the seconds before the next attempt: what the server asks for, or else a pause
        that grows with the number of `earlier` failures."""
        backoff = min(0.5 * 2.0 ** min(earlier, 10), LONGEST_PAUSE) * SystemRandom().uniform(
            0.75, 1
        )
        return (self.retry_after if self.retry_after > 0 else backoff) * self.is_transient

    def fields_among(self, sent: Iterable[str]) -> set[str]:
        """Return the fields that the error is about: its `param`, or else those in its message.

        Of two fields that clash, `param` has only one.
        """
        if self.param and " both " not in self.cause:
            return set(sent) & {str(self.param).replace(".", "_")}
        return set(sent).intersection(re.findall(r"\w+", self.cause.replace("\\n", " ")))

    @property
    def refuses_temperature(self) -> bool:
        """Whether it refuses the temperature itself, and not its clash with another setting."""
        is_named = "temperature" in f"{self.param} {self.cause}" and " both " not in self.cause
        return is_named and not self.is_transient


# The pace of requests.

FIRST_GAP, LEAST_GAP, LONGEST_GAP = 0.004, 0.001, 60.0
"""Seconds between requests. Without any, all would be sent before the first refusal came back."""
SPEED_UP, MOST_SPEED_UP = 0.0005, 0.1
"""The gap shrinks by the first share for each request since the last refusal, up to the second.
At a steady limit, about one request in twenty is then refused."""
SLOW_DOWN = 1.1
"""The most by which a lone refusal with no exact wait widens a gap that is about right."""
FIRST_HALT, LONGEST_HALT = 0.1, 30
"""Seconds for which all requests stop when two in a row are refused. It doubles with each more."""
IDLE = 1
"""Seconds without a request, after which time says nothing of the server's rate."""


class Sent(NamedTuple):
    """When a request was sent."""

    number: int
    clock: float
    """The seconds for which there had been requests to send."""


class Pace:
    """Spaces a model's requests, so that they keep just under a rate limit that nobody has stated.

    A limit's allowance is empty at each refusal. So its rate is the number of requests that it
    served between two refusals, over the time between them.
    """

    def __init__(self) -> None:
        self.gap, self.next_at = FIRST_GAP, 0.0
        self._latest, self._latest_at = Sent(0, 0), 0.0
        self._last_refused = self._adjusted_after = 0
        """The number of the last request that was refused, and of the last at the old pace."""
        self._measured_from = math.inf
        """The clock at the last refusal that followed a served request. The first only sets it."""
        self._halt = 0.0
        self._served = 0
        """The requests served between the last two refusals that had any between them."""
        self._queue = asyncio.Lock()

    async def turn(self) -> Sent:
        """Wait until the next request may go, in order of arrival."""
        with queueing():
            async with self._queue:
                while (seconds := self.next_at - time.monotonic()) > 0:
                    await pause(seconds)
                return self.send(time.monotonic())

    def send(self, now: float) -> Sent:
        busy = min(now, self.next_at + IDLE) - self._latest_at
        number = self._latest.number + 1
        self._latest, self._latest_at = Sent(number, self._latest.clock + busy), now
        faster = min(SPEED_UP * (number - self._last_refused), MOST_SPEED_UP)
        self.gap = max(self.gap * (1 - faster), LEAST_GAP)
        self.next_at = now + self.gap
        return self._latest

    def refused(self, sent: Sent, asked: float, now: float) -> None:
        """Slow down after a refusal, for which the server `asked` for so many seconds, or 0.

        A wait in whole seconds may be rounded up, so it binds the other requests only from the
        third refusal in a row. Any other says just when the allowance has room again.
        """
        exact = asked if asked % 1 else 0
        served = sent.number - self._last_refused - 1
        self._last_refused = max(self._last_refused, sent.number)
        if sent.number <= self._adjusted_after:
            return
        self._adjusted_after = self._latest.number
        if served:
            self._adjust(max(sent.clock + exact - self._measured_from, 0) / served, bool(exact))
            self._served = served if self._measured_from < math.inf else 0
            self._measured_from, self._halt = sent.clock + exact, 0
            self.next_at = max(self._latest_at + self.gap, now + exact)
            return
        doubled = min(2 * self._halt, LONGEST_HALT)
        self._halt = max(doubled, asked) if doubled else exact or FIRST_HALT
        self.next_at = max(now + self._halt, self.next_at)

    def _adjust(self, measured: float, is_exact: bool) -> None:
        """Set the gap from the one that was `measured` between two refusals.

        A steady limit never refuses twice in a row just after serving several. A server that does
        so refuses a share of requests at any pace, and must not slow them for ever.
        """
        if not (self._halt or is_exact):
            measured = min(measured, max(SLOW_DOWN * self.gap, measured / 2))
        elif self._halt == FIRST_HALT and self._served > 2:
            measured = self.gap / 4
        self.gap = min(measured, LONGEST_GAP)


async def pause(seconds: float) -> None:
    """Sleep, but not past the run's total of time. A search's own clock stands meanwhile."""
    total = current_account()
    with queueing():
        await asyncio.sleep(min(seconds, total.seconds_left))
    total.require_time()
