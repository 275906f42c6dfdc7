"""What a server has shown of itself, and the requests that follow from that."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ratchet.draws.draw import DEFAULT_MAX_TOKENS, Draw, Query, digest
from ratchet.models.server.endpoint import Listing
from ratchet.models.server.fields import NO_THINKING, Dialect, merged
from ratchet.models.server.pace import Pace

MOST_REPLIES = 32
"""In one request."""
BYTES_A_TOKEN = 3
"""Few enough that a prompt's size is seldom guessed too low."""

_CEILING = re.compile(
    r"(?:context length (?:is|of)|max_model_len=|max_total_tokens=|\bLimit|at most|or equal to)"
    r"\W{0,3}(\d{3,9})\b"
)


@dataclass
class Learned:
    """A model's copies share it."""

    refused: set[str] = field(default_factory=set)
    """The fields, and other parts of a request, that it was answered without."""
    accepted: set[str] = field(default_factory=set)
    """Those that it was answered with."""
    most_replies: int = MOST_REPLIES
    pace: Pace = field(default_factory=Pace)
    answered: Query | None = None
    """The last of the user's queries that it answered."""
    answered_at: float = 0.0
    """When it last answered any request, by `time.monotonic`."""
    thinking_tried: bool = False
    ceiling: int | None = None
    """The most tokens of prompt and reply in one request, if a refusal has named them."""
    prompt_sizes: dict[str, int | None] = field(default_factory=dict)
    """By query id, as the server counted them."""
    largest_whole: int = 0
    """The most tokens that it has been seen to take without cutting a prompt."""
    cut: dict[str, bool] = field(default_factory=dict)
    """By query id, whether it cuts the prompt."""
    listing: Listing | None = None
    """The one to which the store was last tied."""
    lacks: str = ""
    """Why its replies cannot be ranked, if that was tried."""

    def fitted(self, limit: int, prompt_bytes: int) -> int:
        """As much of a limit as fits under the ceiling."""
        if self.ceiling is None:
            return limit
        return max(min(limit, self.ceiling - prompt_bytes // BYTES_A_TOKEN), _least(limit))

    def smaller(self, limit: int, prompt_bytes: int, refusal: str) -> int:
        """Return the limit to try after a request was too large, or the same if none can help."""
        if limit > _least(limit) and (named := _CEILING.search(refusal)):
            self.ceiling = int(named[1])
        fitted = self.fitted(limit, prompt_bytes)
        return fitted if fitted < limit else max(limit // 2, _least(limit))


def _least(limit: int) -> int:
    return min(limit, DEFAULT_MAX_TOKENS)


# What a server says of one of its models, less all that changes while the weights do not.

_PASSING = re.compile(
    r"creat|modif|updat|expir|date|time|_at$|permission|pric|cost|status|state|active|load|limit"
    r"|ctx$|context|max_|descri|provider|support|alias|tags|capab|default|benchmark|stats",
    re.I,
)


def entry_for(name: str, listing: Any, under: str = "data") -> dict[str, Any]:
    """A server with one model may answer to any name. Ollama adds a tag."""
    listed = listing.get(under) if isinstance(listing, dict) else None
    entries = [e for e in listed if isinstance(e, dict)] if isinstance(listed, list) else []
    named = [e for e in entries if e.get("id", e.get("name")) in (name, f"{name}:latest")]
    return next(iter(named or (entries if len(entries) == 1 else ())), {})


def served_as(name: str, listing: Any, own_page: Any) -> str | None:
    """A name for the weights, or None if the server says nothing of them.

    llama.cpp lists only a file's base name, and Ollama only a tag. Each has a page of its own
    that says more.
    """
    said = _lasting(entry_for(name, listing))
    if isinstance(own_page, dict):
        said["weights"] = own_page.get("model_path")
        said["digest"] = entry_for(name, own_page, "models").get("digest")
    return digest(said) if any(said.values()) else None


def drops_tools(own_page: Any) -> bool:
    """llama.cpp says what its template can do."""
    able = own_page.get("chat_template_caps") if isinstance(own_page, dict) else None
    return isinstance(able, dict) and able.get("supports_tools") is False


def _lasting(entry: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in entry.items() if not _PASSING.search(name)}
    return {name: _lasting(x) if isinstance(x, dict) else x for name, x in kept.items()}


# Finds out, by asking, whether a server goes on from the start of a reply.
#
# Its kind does not say: one Ollama continues under one template, and starts afresh under another.

START = "Z"
"""One token in any vocabulary, and no way to begin an answer to the trial's prompt."""
TOKENS = 12
PREFILLS = "prefill trial"
"""The note in a store that has what was found."""

Ask = Callable[[str, Mapping[str, Any]], Awaitable[Draw | None]]
"""Takes the start of a greedy reply, and more request fields. It gives None if it is refused."""


class Prefills(NamedTuple):
    continues: bool
    fields: dict[str, Any] = {}  # noqa: RUF012
    """Those that make it continue."""
    echoes: bool = False
    """Whether a continued reply repeats its start."""


def prefills_of(notes: Mapping[str, Any], dialect: Dialect) -> Prefills:
    """How to send one that is continued: as was found, or else as that kind of server takes it."""
    if notes.get(PREFILLS, {}).get("continues"):
        return Prefills(**notes[PREFILLS])
    return Prefills(True, dict(dialect.to_continue or {}), dialect.echoes)


async def try_prefills(ask: Ask, dialect: Dialect) -> Prefills:
    if (whole := await ask("", NO_THINKING)) is None:
        return Prefills(False)
    for way in dialect.ways_to_continue:
        fields = merged(NO_THINKING, way)
        begun = await ask(START, fields)
        if begun and await _goes_on(ask, fields, whole, begun):
            return Prefills(True, fields, echoes=begun.text.startswith(START))
    return Prefills(False)


async def _goes_on(ask: Ask, fields: Mapping[str, Any], whole: Draw, begun: Draw) -> bool:
    """A start of one token makes the prompt longer by one. To close a turn takes more.

    Where the counts say nothing, the server must finish its own reply from the middle.
    """
    if whole.usage.prompt and begun.usage.prompt and whole.usage.prompt != begun.usage.prompt:
        return begun.usage.prompt <= whole.usage.prompt + 1
    words = whole.text.split(" ")
    start, rest = " ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :])
    if not (start.strip() and rest.strip()):
        return False
    if begun.text.startswith(START) and not whole.text.startswith(START):
        rest = whole.text
    finished = await ask(start, fields)
    return finished is not None and finished.text.strip().startswith(rest.strip())
