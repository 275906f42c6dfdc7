"""Reads a server's responses, as replies or as failures whose messages hold no credentials."""

import os
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from random import SystemRandom
from typing import Any
from urllib.parse import urlsplit

from ratchet.answers.objects import with_calls
from ratchet.answers.reasoning import split_reasoning
from ratchet.draws.draw import Draw, finish_of, text_of
from ratchet.draws.spending import Size
from ratchet.errors import InputError

# Which credentials go to which server, and how they are kept out of messages.

KEY_VARIABLE = "OPENAI_API_KEY"
NO_KEY = "none"
NAME_A_KEY = "name its key with api_key= (--api-key-env NAME, or the same after --judge- or --b-)"
TELLING = 8
"""So many characters in a row of a key are hidden wherever they are quoted."""
_PLAIN = re.compile(r"host|accept(-encoding)?|connection|content-(type|length)|user-agent", re.I)


def base_url(typed: str) -> str:
    parts = urlsplit(typed.strip())
    if "api-version=" in parts.query:
        raise InputError(
            "Azure's addresses with api-version are not taken; give "
            f"{parts.scheme}://{parts.hostname}/openai/v1/, with the deployment's name as the "
            f"model, and {NAME_A_KEY}"
        )
    if parts.username or parts.password or parts.query:
        raise InputError(f"the server's URL must hold no credentials or query; {NAME_A_KEY}")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InputError("the server must be a URL such as http://localhost:8080/v1")
    path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return f"{parts.scheme}://{parts.netloc}{path}"


def is_openai(url: str) -> bool:
    """Whether the `OPENAI_` variables are meant for it: it is OpenAI, or `OPENAI_BASE_URL`."""
    parts = urlsplit(url)
    if parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com"):
        return True
    try:
        return base_url(os.environ.get("OPENAI_BASE_URL", "")) == url
    except InputError:
        return False


async def keep_to(url: str, own: Mapping[str, str], request: Any) -> None:
    """An HTTP request hook. The client library adds credentials from the environment for any
    server, and sends most headers on after a redirect. `own` are those that were given for `url`.
    """
    home, target = urlsplit(url), urlsplit(str(request.url))
    is_home = target.netloc.lower() == home.netloc.lower() or _place(target) == _place(home)
    is_home = is_home and target.scheme in (home.scheme, "https")
    if is_home and is_openai(url):
        return
    for name in [name for name in request.headers if not _PLAIN.fullmatch(name)]:
        del request.headers[name]
    for name, value in own.items() if is_home else ():
        request.headers[name] = value


def _place(parts: Any) -> tuple[str, int]:
    return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def hidden(text: str, credentials: Iterable[str]) -> str:
    """Servers quote a key whole, in part, or with stars for its middle."""
    secrets = [word for word in " ".join(credentials).split() if word not in (NO_KEY, "Bearer")]
    pieces = {s[i : i + TELLING] for s in secrets for i in range(len(s) - TELLING + 1)}

    def hide(found: re.Match[str]) -> str:
        word = found[0]
        starred = re.search(r"\*\*|\.\.\.|…", word) and any(s[-4:] in word for s in secrets)
        quoted = word.rstrip(".") in secrets or any(piece in word for piece in pieces)
        return "[key]" if starred or quoted else word

    return re.sub(r"""[^\s"',]+""", hide, text)


# Reading a response.

OUT_OF_QUOTA = "insufficient_quota"
INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
LONGEST_PAUSE, LONGEST_ASKED = 8, 600
RATE_PAUSES = 4
"""After a 429 that names no time, pauses are so many times as long. Six of them pass a minute."""
_DELAY = re.compile(r"(?:retryDelay\W+|(?:try again|retry) in )((?:[\d.]+(?:ms|[hms]))+)\b", re.I)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_TOO_LARGE = re.compile(
    r"context|too large|max_model_len|max_(?:completion_)?tokens\W+must be less"
    r"|(?i:max\w*tokens\b[^.]{0,80}?\d{4})"
)
_OF_SCHEMA = re.compile(r"schema|grammar|response.format|structured.output", re.I)
_BUSY = (408, 409, 429, 503, 529)
_ABOUT_ONE_PROMPT = (
    *("context", "too long", "too large", "too many tokens"),
    *("content", "policy", "invalid_prompt", "moderation", "safety", "roles must"),
)


async def mark_false_success(response: Any) -> None:
    """An HTTP response hook. A gateway may send its error page with status 200: that is a 502."""
    await response.aread()
    if response.is_success and not _is_answer(response):
        response.status_code = HTTPStatus.BAD_GATEWAY.value


def _is_answer(response: Any) -> bool:
    try:
        body = response.json()
    except ValueError:
        return False
    if isinstance(body, dict) and body.get("error"):
        return False
    if response.request.method == "GET":
        return True
    choices = body.get("choices") if isinstance(body, dict) else None
    return isinstance(choices, list) and bool(choices) and all(map(_is_reply, choices))


def _is_reply(choice: object) -> bool:
    """OpenRouter reports its provider's failure inside the choice."""
    if not isinstance(choice, dict):
        return False
    return not choice.get("error") and choice.get("finish_reason") != "error"


def draw_of(choice: dict[str, Any]) -> Draw:
    """Reasoning comes in a field of its own, or in a block that opens the text."""
    message = choice.get("message") or {}
    try:
        inline, text = split_reasoning(text_of(message.get("content")))
        apart = text_of(message.get("reasoning_content") or message.get("reasoning"))
        refusal = text_of(message.get("refusal"))
        text = with_calls(text, message.get("tool_calls") or ())
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return Draw(f"the server's reply could not be read: {error}", "error")
    if refusal:
        return Draw(refusal, "refusal")
    return Draw(text, finish_of(choice.get("finish_reason")), reasoning=apart or inline)


def spent_on_thinking(most: Size, replies: int) -> dict[str, Any]:
    """The response that OpenAI gives as an error, where reasoning takes the whole limit."""
    tokens = most.reply * replies
    usage = {"prompt_tokens": most.prompt, "completion_tokens": tokens, "reasoning_tokens": tokens}
    return {"choices": [{"finish_reason": "length"}] * replies, "usage": usage}


class Failure(Exception):
    """A request that failed. `said` is the server's cause, with any key taken out."""

    def __init__(self, error: Exception, said: str) -> None:
        self.status: int | None = getattr(error, "status_code", None)
        self.param: str | None = getattr(error, "param", None)
        self.said = said
        self.timed_out = isinstance(error, TimeoutError)
        self._headers = getattr(getattr(error, "response", None), "headers", {})
        self._unsent = type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout")

    @property
    def is_away(self) -> bool:
        """Whether the server may be starting again."""
        return self.status in (None, HTTPStatus.SERVICE_UNAVAILABLE)

    @property
    def may_pass(self) -> bool:
        """An empty account comes as a 429, which no waiting cures."""
        if OUT_OF_QUOTA in self.said or self._headers.get("x-should-retry") == "false":
            return False
        if self.status is None or self.status in _BUSY:
            return self._asked <= LONGEST_ASKED
        return self.status >= 500 and self.status != HTTPStatus.NOT_IMPLEMENTED

    @property
    def maybe_billed(self) -> bool:
        """Whether the model may have worked on it, as before a timeout or a gateway's error."""
        if self.status is None:
            return not self._unsent
        return self.status >= 500 and self.status not in (*_BUSY, HTTPStatus.NOT_IMPLEMENTED)

    @property
    def is_rate_limit(self) -> bool:
        return self.status == HTTPStatus.TOO_MANY_REQUESTS

    @property
    def is_too_large(self) -> bool:
        """Whether the prompt and the token limit together may be more than it takes."""
        is_refused = self.status in INVALID and _TOO_LARGE.search(self.said)
        return bool(is_refused) or self.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE

    @property
    def is_out_of_room(self) -> bool:
        return self.status in INVALID and "model output limit was reached" in self.said

    @property
    def is_about_the_schema(self) -> bool:
        return bool(_OF_SCHEMA.search(f"{self.param} {self.said}"))

    def names_only(self, field: str) -> bool:
        """Whether it refuses this field itself, and not its clash with another."""
        return field in f"{self.param} {self.said}" and " both " not in self.said

    @property
    def _asked(self) -> float:
        """The seconds that the server asks for, in a header or in its message, or else 0."""
        with suppress(KeyError, ValueError):
            return float(self._headers["retry-after-ms"]) / 1000
        with suppress(KeyError, ValueError):
            return float(self._headers["retry-after"])
        with suppress(KeyError, ValueError):
            return parsedate_to_datetime(self._headers["retry-after"]).timestamp() - time.time()
        delay = _DELAY.search(self.said)
        parts = re.findall(r"(\d+(?:\.\d+)?)(ms|[hms])", delay[1].lower()) if delay else []
        return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)

    def wait(self, attempt: int) -> float:
        """Seconds before the next attempt: what the server asks for, or else a growing pause."""
        if 0 < self._asked <= LONGEST_ASKED:
            return self._asked
        pause = min(0.5 * 2.0**attempt, LONGEST_PAUSE) * (RATE_PAUSES if self.is_rate_limit else 1)
        return pause * SystemRandom().uniform(0.75, 1)

    @property
    def about_the_prompt(self) -> bool:
        """Whether other tasks may yet succeed."""
        if self.status in INVALID:
            return any(words in self.said.lower() for words in _ABOUT_ONE_PROMPT)
        flagged = self.status == HTTPStatus.FORBIDDEN and "flagged" in self.said
        return flagged or self.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE

    def explained(self, url: str, model: str) -> str:
        cause = self.said[:300]
        if self.status == HTTPStatus.UNAUTHORIZED:
            usual = f"check {KEY_VARIABLE}" if is_openai(url) else f"it gets no {KEY_VARIABLE}"
            return f"server {url} refused the key (status 401); {usual}; {NAME_A_KEY}"
        if OUT_OF_QUOTA in self.said:
            return f"server {url} says that the account's quota is used up: {cause}"
        if self.is_rate_limit:
            asks = f", and asks for a wait of {self._asked:,.0f} s" if self._asked > 1 else ""
            cure = "lower --concurrency, or come back later: with a store, the run resumes"
            return f"server {url} limits the rate of requests (status 429){asks}: {cause}; {cure}"
        if self.timed_out:
            cure = "raise --request-timeout (timeout= in Python), or lower --concurrency"
            return f"server {url} timed out: {cause}; {cure}"
        if self.about_the_prompt:
            return f"server {url} refused the prompt (status {self.status}): {cause}"
        if self.status == HTTPStatus.FORBIDDEN:
            return f"server {url} forbids this use of {model!r} (status 403): {cause}"
        if self.status in INVALID:
            return f"server {url} refused the request (status {self.status}): {cause}"
        return f"server {url}: {cause} Check that it is running and serves {model!r}."
