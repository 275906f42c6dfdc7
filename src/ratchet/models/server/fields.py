"""The fields of a chat request, and which of them a strict server may go without."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ratchet.draws.draw import Query, Sampling
from ratchet.tasks.schemas import without_references

NEUTRAL = {"temperature": 1, "top_p": 1, "top_k": 0, "min_p": 0}
"""Values that leave the model's distribution as it is. They override a server's defaults."""
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"}
"""A server knows one or the other."""
CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
_CONTINUE_UNPARSED = CONTINUE | {
    "chat_template_kwargs": {"enable_thinking": False, "thinking": False}
}
"""A reasoning parser takes a continued reply for reasoning, unless thinking is off."""
LIMITS = {"max_tokens", "max_completion_tokens"}
FORMAT = "response_format"
OPTIONAL = ("seed", "n", "stop", "stream_options", "samplers", "repetition_penalty", *NO_THINKING)
OWN = ("model", "messages", "stream", "seed", "n", "stop", *LIMITS)
"""With the sampling settings, the fields that `extra_body` may not set."""


class Dialect(NamedTuple):
    """What one kind of server does beyond OpenAI's protocol."""

    name: str
    to_continue: Mapping[str, Any] | None = None
    """Fields that ask it to go on from a last assistant message, where they are known."""
    overrides: Mapping[str, Any] = {}
    """Fields that turn its own defaults off."""
    echoes: bool = False
    """Whether a continued reply repeats the prefill."""
    takes_n: bool = True
    stated: str = ""
    """What may change the distribution and cannot be overridden."""
    own_page: str = ""
    """Where it says which weights it has, beside its `/v1`."""
    may_cut: bool = False
    """Whether it may cut a long prompt without a word, so that long prompts are tried for that."""

    @property
    def ways_to_continue(self) -> list[Mapping[str, Any]]:
        return [CONTINUE, {}] if self.to_continue is None else [self.to_continue]


OTHER = Dialect("unknown")
_OLLAMA = Dialect(
    "Ollama",
    to_continue={},
    may_cut=True,
    takes_n=False,
    stated="the Modelfile's top-k, min-p and repeat penalty apply",
    own_page="/api/tags",
)
DIALECTS = {
    # Asked for n replies, it reports the tokens of the first alone. It caches the prompt anyway.
    "llamacpp": Dialect(
        "llama.cpp",
        to_continue={"chat_template_kwargs": {"enable_thinking": False}},
        overrides={"samplers": ["temperature", "top_k", "top_p", "min_p"]},
        echoes=True,
        own_page="/props",
        takes_n=False,
    ),
    "vllm": Dialect("vLLM", _CONTINUE_UNPARSED, {"repetition_penalty": 1}),
    "sglang": Dialect("SGLang", _CONTINUE_UNPARSED, {"repetition_penalty": 1, "top_k": -1}),
    "library": _OLLAMA,
    "ollama": _OLLAMA,
}
"""By the `owned_by` of the server's list of models."""


def dialect_of(listing: Any) -> Dialect:
    models = listing.get("data") if isinstance(listing, dict) else None
    owners = (str(model.get("owned_by")) for model in models or () if isinstance(model, dict))
    return next((DIALECTS[owner] for owner in owners if owner in DIALECTS), OTHER)


def sampling_fields(sampling: Sampling, dialect: Dialect) -> dict[str, Any]:
    settings = {name: getattr(sampling, name) for name in NEUTRAL}
    shaping = {name: value for name, value in settings.items() if value != NEUTRAL[name]}
    stops = {"stop": list(sampling.stop)} if sampling.stop else {}
    return {**settings, **dialect.overrides, **shaping, **stops}


def form_fields(query: Query) -> dict[str, Any]:
    """A schema that is enforced leaves no way to call a tool, or to go on from a prefill."""
    if query.tools:
        return {"tools": json.loads(without_references(query.tools))}
    if not query.schema or query.prefill:
        return {}
    schema = {"name": "answer", "schema": json.loads(query.schema)}
    return {FORMAT: {"type": "json_schema", "json_schema": schema}}


def limit_in(body: Mapping[str, Any]) -> int:
    return int(body.get("max_tokens") or body["max_completion_tokens"])


def merged(fields: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """`more` wins, and objects such as `chat_template_kwargs` are joined."""
    both = {n for n in more if isinstance(fields.get(n), dict) and isinstance(more[n], dict)}
    return {**fields, **more, **{name: fields[name] | more[name] for name in both}}


def named_fields(sent: Iterable[str], param: str | None, message: str) -> set[str]:
    """The fields that an error is about: its `param`, or else those in its message.

    Of two that clash, `param` has only one.
    """
    words = (
        [str(param).replace(".", "_")]
        if param and " both " not in message
        else re.findall(r"\w+", message.replace("\\n", " "))
    )
    return set(sent).intersection(words)
