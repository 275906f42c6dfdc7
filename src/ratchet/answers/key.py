"""What an answer key is, and how a reply is read with one."""

from collections.abc import Callable
from dataclasses import dataclass

WITHHELD = ("content_filter", "abort", "refusal")
"""Ways in which a server ends a reply that leave it no answer, whatever its text."""

Key = Callable[..., str | None]
"""Maps a reply to a canonical answer, or to None where it has none. A user's may take the task too.

A key may have an attribute `settled(text) -> bool`, true when every reply that starts with the
text has the same key. The tree then closes a refuted answer's rewordings all at once.
"""


@dataclass(frozen=True)
class Suited:
    """A key that ratchet chose. It serves grading and votes, and bans no other wording."""

    key: Key
    why: str

    def __call__(self, reply: str) -> str | None:
        return self.key(reply)


def settles(key: Key) -> Callable[[str], bool] | None:
    return getattr(key, "settled", None)


def name_of(key: object) -> str:
    return getattr(key, "__name__", type(key).__name__)


def identity(key: Key) -> str:
    """What names a key in the store. A user's changes whenever its code does."""
    return getattr(key, "fingerprint", None) or name_of(key)


def read(key: Key, text: str, finish: str = "stop") -> str | None:
    """A reply that was cut off has no answer, unless the answer was settled before the cut."""
    if finish in ("error", "dropped") or finish in WITHHELD:
        return None
    if finish == "length":
        is_whole = getattr(key, "survives_cut", None) or settles(key)
        if not (is_whole and is_whole(text)):
            return None
    answer = key(text)
    return None if answer is None else str(answer)
