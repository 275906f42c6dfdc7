"""A reply as a policy sees it."""

from typing import NamedTuple


class Candidate(NamedTuple):
    """A reply that a policy may verify or vote for. It reads its `text` and its `answer`."""

    text: str
    answer: str | None
    """What the task's key read in it, or None."""
    finish: str = "stop"
    """One of "stop", "length" (cut off), "error" (`text` holds the cause), "dropped" (at a wrong
    step), or a server's "content_filter", "abort" or "refusal". In a walk, "settled" is a prefix
    whose answer can no longer change.
    """
    probability: float | None = None
    """Of the reply, where the model gives it."""
    reasoning: str = ""
    """What a server's model thought before it replied."""
    place: int = -1
    """Its index in `search.events`."""
    json: str | None = None
    """Its object or its tool calls, as canonical JSON, where the task wants one."""
    fault: str = ""
    """The validator's message, where it has no answer since it is not valid."""
    tools: tuple[str, ...] = ()
    """The names of those that it calls."""
