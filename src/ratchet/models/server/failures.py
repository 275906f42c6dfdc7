"""What a failed request means. Its status decides, so that an unknown error is handled too."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from http import HTTPStatus
from random import SystemRandom
from typing import Any

from ratchet.models.server.credentials import KEY_VARIABLE, NAME_A_KEY, is_openai

INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
TIMEOUTS = (HTTPStatus.GATEWAY_TIMEOUT, 524)
"""The second is Cloudflare's."""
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
    """Bad credentials, or no credit."""
    TOO_LARGE = auto()
    FLAGGED = auto()
    """By a content filter. To send it again could count against the account."""
    REFUSED = auto()
    """Any other fault that the server finds with the request."""
    RATE_LIMIT = auto()
    TIMEOUT = auto()
    SERVER_ERROR = auto()
    """Also a lost connection, and a response that cannot be read."""


class BadResponse(Exception):
    """A response with status 200 that holds no reply. Its `body` is the error in it, or all."""

    def __init__(self, body: object) -> None:
        super().__init__("the response holds no reply")
        self.body = body


class Failure(Exception):
    """A request that failed. `said` is the server's cause, with any key taken out."""

    def __init__(self, error: Exception, said: str) -> None:
        import openai

        body = getattr(error, "body", None)
        self.details: dict[str, Any] = body if isinstance(body, dict) else {}
        self.said, self.param = said, self.details.get("param")
        self._headers = getattr(getattr(error, "response", None), "headers", {})
        self.status: int | None = getattr(error, "status_code", None)
        if not (self.status or isinstance(error, openai.APIConnectionError | TimeoutError)):
            code = self.details.get("code")  # an error inside a response, or a stream
            self.status = code if code in range(400, 600) else HTTPStatus.BAD_GATEWAY
        self.asked = min(self._asked(), LONGEST_ASKED)
        """The seconds to wait that the server names, in a header or in its message, or else 0."""
        self.kind = Kind.TIMEOUT if isinstance(error, TimeoutError) else self._kind()
        is_unsent = type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout")
        self.maybe_billed = self.may_pass and not (is_unsent or self.status in (*BUSY, 402, 429))
        """Whether the model may have worked on it, as before a timeout or a gateway's error."""

    def _kind(self) -> Kind:
        """OpenAI gives status 429 to an empty account, and to a request that its limit can never
        allow. OpenRouter's 402 names a wait if it is only about the requests in flight."""
        status = self.status or HTTPStatus.SERVICE_UNAVAILABLE
        if status == 401 or "insufficient_quota" in self.said or (status == 402 and not self.asked):
            return Kind.ACCOUNT
        if status in (402, 429):
            return Kind.TOO_LARGE if "too large" in self.said else Kind.RATE_LIMIT
        if status == 413 or (status in INVALID and _TOO_LARGE.search(self.said)):
            return Kind.TOO_LARGE
        if status < 500 and _FLAGGED.search(self.said):
            return Kind.FLAGGED
        if status in TIMEOUTS:
            return Kind.TIMEOUT
        is_passing = status in BUSY or (status >= 500 and status != HTTPStatus.NOT_IMPLEMENTED)
        is_final = self._headers.get("x-should-retry") == "false"
        return Kind.SERVER_ERROR if is_passing and not is_final else Kind.REFUSED

    @property
    def may_pass(self) -> bool:
        """Whether waiting may cure it."""
        return self.kind in (Kind.RATE_LIMIT, Kind.TIMEOUT, Kind.SERVER_ERROR)

    @property
    def is_away(self) -> bool:
        """Whether the server may be starting again."""
        return self.status in (None, HTTPStatus.SERVICE_UNAVAILABLE)

    def names_only(self, field: str) -> bool:
        """Whether it refuses this field itself, and not its clash with another."""
        return field in f"{self.param} {self.said}" and " both " not in self.said

    def _asked(self) -> float:
        with suppress(KeyError, ValueError):
            return float(self._headers["retry-after-ms"]) / 1000
        with suppress(KeyError, ValueError):
            return float(self._headers["retry-after"])
        with suppress(KeyError, ValueError):
            return parsedate_to_datetime(self._headers["retry-after"]).timestamp() - time.time()
        delay = _DELAY.search(self.said)
        parts = re.findall(r"(\d+(?:\.\d+)?)(ms|[hms])", delay[1].lower()) if delay else []
        return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)

    def wait(self, earlier: int) -> float:
        """Seconds before the next attempt: what the server asks for, or else a pause that grows
        with the `earlier` failures."""
        pause = min(0.5 * 2.0 ** min(earlier, 10), LONGEST_PAUSE) * SystemRandom().uniform(0.75, 1)
        return (self.asked if self.asked > 0 else pause) * self.may_pass

    def explained(self, url: str, model: str) -> str:
        cause = self.said[:300]
        if self.status == HTTPStatus.UNAUTHORIZED:
            if is_openai(url):
                hint = f"check {KEY_VARIABLE}"
            else:
                hint = f"check the key that you gave. If you gave none, it gets no {KEY_VARIABLE}"
            return f"server {url} refused the key (status 401); {hint}; {NAME_A_KEY}"
        if self.kind is Kind.ACCOUNT:
            return f"server {url} says that the account's quota is used up: {cause}"
        if self.kind is Kind.TIMEOUT:
            cure = "raise --request-timeout (timeout= in Python), or lower --concurrency"
            return f"server {url} timed out: {cause}; {cure}"
        if self.status == HTTPStatus.FORBIDDEN:
            return f"server {url} forbids this use of {model!r} (status 403): {cause}"
        verb = "failed on" if self.kind is Kind.SERVER_ERROR else "refused"
        return f"server {url} {verb} the request: {cause}"
