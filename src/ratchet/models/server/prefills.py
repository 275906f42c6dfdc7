"""Finds out, by asking, whether a server goes on from the start of a reply.

Its kind does not say: one Ollama continues under one template, and starts afresh under another.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from ratchet.draws.draw import Draw
from ratchet.models.server.fields import NO_THINKING, Dialect, merged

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
