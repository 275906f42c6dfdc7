"""Text from a model or a user, made short enough for a label and still told apart."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

_UNPRINTABLE = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_HALF_WORD = 4
"""Characters that are kept before the first difference."""


def label(text: object, length: int = 24) -> str:
    """One line, of at most `length` characters."""
    shown = _UNPRINTABLE.sub("·", str(text)[: length + 1].replace("\n", "↵"))
    return shown if len(shown) <= length else f"{shown[: length - 1]}…"


def labels(texts: Iterable[str], length: int = 24) -> dict[str, str]:
    """A different label for each text. Those that start alike show where they first differ."""
    distinct = list(dict.fromkeys(texts))
    shared = _shared_starts(distinct)
    found, seen = {}, Counter[str]()
    for text in distinct:
        shown = _around(text, shared[text], length)
        seen[shown] += 1
        found[text] = shown if seen[shown] == 1 else f"{shown} ({seen[shown]})"
    return found


def _shared_starts(texts: list[str]) -> dict[str, int]:
    """How much of each text some other starts with. That other is next to it in sorted order."""
    shared, ordered = dict.fromkeys(texts, 0), sorted(texts)
    for before, after in pairwise(ordered):
        length = len(os.path.commonprefix([before, after]))  # noqa: RUF071 (they are no paths)
        shared[before], shared[after] = max(shared[before], length), length
    return shared


def _around(text: str, difference: int, length: int) -> str:
    if len(text) <= length or difference < length - _HALF_WORD:
        return label(text, length)
    start = label(text, length // 3)
    room = length - len(start)
    return start + label(text[min(difference - _HALF_WORD, len(text) - room) :], room)
