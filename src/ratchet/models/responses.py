"""Reads a server's responses: the replies in one, or whose fault a failure is."""

from contextlib import suppress
from http import HTTPStatus
from random import SystemRandom
from typing import Any

from ratchet.answers.reasoning import split_reasoning
from ratchet.models.credentials import KEY_VARIABLE, NAME_A_KEY, is_openai
from ratchet.models.draws import Draw, finish_of, text_of

OUT_OF_QUOTA = "insufficient_quota"
INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
LONGEST_PAUSE, LONGEST_ASKED = 8, 120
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
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return Draw(f"the server's reply could not be read: {error}", "error")
    if refusal:
        return Draw(refusal, "refusal")
    return Draw(text, finish_of(choice.get("finish_reason")), reasoning=apart or inline)


class Failure(Exception):
    """A request that failed. `said` is the server's cause, with any key taken out."""

    def __init__(self, error: Exception, said: str) -> None:
        self.status: int | None = getattr(error, "status_code", None)
        self.param: str | None = getattr(error, "param", None)
        self.said = said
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
            return True
        return self.status >= 500 and self.status != HTTPStatus.NOT_IMPLEMENTED

    @property
    def maybe_billed(self) -> bool:
        """Whether the model may have worked on it, as before a timeout or a gateway's error."""
        if self.status is None:
            return not self._unsent
        return self.status >= 500 and self.status not in (*_BUSY, HTTPStatus.NOT_IMPLEMENTED)

    def wait(self, attempt: int) -> float:
        """Seconds before the next attempt: what the server asks for, or else a growing pause."""
        for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            with suppress(ValueError):
                if 0 < (asked := float(self._headers.get(header, 0)) * unit) <= LONGEST_ASKED:
                    return asked
        return min(0.5 * 2**attempt, LONGEST_PAUSE) * SystemRandom().uniform(0.75, 1)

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
        if self.about_the_prompt:
            return f"server {url} refused the prompt (status {self.status}): {cause}"
        if self.status == HTTPStatus.FORBIDDEN:
            return f"server {url} forbids this use of {model!r} (status 403): {cause}"
        if self.status in INVALID:
            return f"server {url} refused the request (status {self.status}): {cause}"
        return f"server {url}: {cause} Check that it is running and serves {model!r}."
