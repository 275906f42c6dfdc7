"""Any OpenAI-compatible chat endpoint."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import urlsplit

from ratchet.errors import InputError, RunError, printable, require_positive
from ratchet.models.draws import Draw, Query, Sampling, before_stop, digest, text_of
from ratchet.models.fields import NEUTRAL, can_drop, named_fields, request_fields
from ratchet.models.model import Folder, Model, without_echo
from ratchet.models.responses import OUT_OF_QUOTA, cause_of, steer_retries

KEY_VARIABLE = "OPENAI_API_KEY"
RETRIES = 6
_ABOUT_ONE_PROMPT = ("context", "too long", "content", "usage policy", "invalid_prompt")


class ServerModel(Model):
    """Every draw is one request with `n=1`, its own seed, and all settings spelt out.

    Servers differ in their defaults and ignore what they do not know, so a report gives the
    settings as requested, not as enforced. Retries cost no budget.
    """

    def __init__(
        self,
        name: str,
        url: str,
        system: str | None,
        sampling: Sampling,
        store: Folder | None,
        concurrency: int,
        timeout: float,
    ) -> None:
        require_positive(concurrency=concurrency)
        parts = urlsplit(url.strip())
        if parts.username or parts.password or parts.query:
            raise InputError(
                f"the server's URL must hold no credentials or query; set {KEY_VARIABLE}"
            )
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError("the server must be a URL such as http://localhost:8080/v1")
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self.url = f"{parts.scheme}://{parts.netloc}{path}"
        super().__init__({"name": name, "server": self.url, "system": system}, sampling, store)
        self.concurrency, self.timeout = concurrency, timeout
        self._refused: set[str] = set()

    def describe(self) -> dict[str, Any]:
        notes = {"chat_template": "the server's", "settings": "as requested, not as enforced"}
        return (
            super().describe()
            | notes
            | ({"refused": sorted(self._refused)} if self._refused else {})
        )

    def using(self, **settings: Any) -> Self:
        other = super().using(**settings)
        other._threads = self._threads  # copies keep to one limit on concurrency
        return other

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.concurrency, "ratchet-server")

    @cached_property
    def _client(self) -> Any:
        import openai

        key = os.environ.get(KEY_VARIABLE, "").strip() or "none"
        return openai.OpenAI(
            base_url=self.url,
            api_key=key,
            timeout=self.timeout,
            max_retries=RETRIES,
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [steer_retries]}),
        )

    async def generate(self, query: Query, seed: int, index: int) -> Draw:
        request = self._threads.submit(self._request, self._client, query, seed, index)
        return await asyncio.wrap_future(request)

    def _request(self, client: Any, query: Query, seed: int, index: int) -> Draw:
        import openai

        sampling = query.sampling
        turns = [("system", self.identity["system"]), ("user", self.render(query).text)]
        refused = set(self._refused)
        own_seed = int(digest(query.stream, seed, index), 16) % (2**31 - 1) + 1
        fields = request_fields(sampling, own_seed, refused)
        try:
            response = client.chat.completions.create(
                model=self.name,
                messages=[{"role": role, "content": text} for role, text in turns if text],
                extra_body=fields,
            )
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            named = named_fields(fields, error.param, cause_of(error))
            dropped = {name for name in named if can_drop(name, fields[name])}
            if "max_tokens" in fields and "max_completion_tokens" in str(error):
                dropped.add("max_tokens")
            if dropped:
                self._refused |= dropped
                return self._request(client, query, seed, index)
            if chosen := sorted(named & NEUTRAL.keys()):
                advice = ", ".join(f"{name}={NEUTRAL[name]}" for name in chosen)
                raise RunError(f"{self._explain(client, error)} Or set {advice}.") from None
            if any(word in cause_of(error).lower() for word in _ABOUT_ONE_PROMPT):
                return Draw(self._explain(client, error), "error")
            raise RunError(self._explain(client, error)) from None
        except (openai.OpenAIError, ValueError) as error:
            if getattr(error, "status_code", None) == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                return Draw(self._explain(client, error), "error")
            raise RunError(self._explain(client, error)) from None
        if not getattr(response, "choices", None):
            return Draw("the server's response had no choices", "error")
        choice = response.choices[0]
        try:
            whole = text_of(getattr(choice.message, "content", None))
        except (KeyError, TypeError, ValueError) as error:
            return Draw(f"the server's reply could not be read: {error}", "error")
        usage = getattr(response.usage, "total_tokens", None) or 0
        prompt_usage = getattr(response.usage, "prompt_tokens", None) if usage else None
        text = whole if "stop" in fields else before_stop(whole, sampling.stop or ())
        finish = "length" if choice.finish_reason == "length" and text == whole else "stop"
        return Draw(without_echo(text, query), finish, usage=usage, prompt_usage=prompt_usage)

    def _explain(self, client: Any, error: Exception) -> str:
        status = getattr(error, "status_code", None)
        if status == HTTPStatus.UNAUTHORIZED:  # the body may quote part of the key
            return f"server {self.url} refused the key (status {status}); check {KEY_VARIABLE}"
        said = cause_of(error).replace(client.api_key, "[key]")
        cause = printable(" ".join(said.split())[:300])
        if OUT_OF_QUOTA in said:
            return f"server {self.url} says that the account's quota is used up: {cause}"
        if status == HTTPStatus.FORBIDDEN:
            return f"server {self.url} forbids this use of {self.name!r} (status 403): {cause}"
        if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            return f"server {self.url} finds the prompt too large (status 413): {cause}"
        return f"server {self.url}: {cause} Check that it is running and serves {self.name!r}."

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k not in ("_threads", "_client")}
