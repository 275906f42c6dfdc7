"""How things are told apart: short labels for texts, and colours for arms and answers."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import cycle, pairwise

_UNPRINTABLE = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_HALF_WORD = 4
"""The number of characters that a label keeps before the first difference."""


def label(text: object, length: int = 24) -> str:
    """Return the text as one line of at most `length` characters."""
    shown = _UNPRINTABLE.sub("·", str(text)[: length + 1].replace("\n", "↵"))
    return shown if len(shown) <= length else f"{shown[: length - 1]}…"


def labels(texts: Iterable[str], length: int = 24) -> dict[str, str]:
    """Return a different label for each text. Texts that start alike show where they differ."""
    # The text that shares the longest prefix with another is next to it in sorted order.
    prefixes = dict.fromkeys(texts, 0)
    for before, after in pairwise(sorted(prefixes)):
        shared = len(os.path.commonprefix([before, after]))  # noqa: RUF071 (they are no paths)
        prefixes[before], prefixes[after] = max(prefixes[before], shared), shared

    found, seen = {}, Counter[str]()
    for text, shared in prefixes.items():
        shown = label(text, length)
        if len(text) > length and shared >= length - _HALF_WORD:
            shown = label(text, length // 3)
            room = length - len(shown)
            shown += label(text[min(shared - _HALF_WORD, len(text) - room) :], room)
        seen[shown] += 1
        found[text] = shown if seen[shown] == 1 else f"{shown} ({seen[shown]})"
    return found


# Okabe and Ito's palette, and then some of Paul Tol's. Each colour has a shape of its own.
BLUE, ORANGE, GREEN, PINK = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
RED, SKY, BLACK, GREY = "#D55E00", "#56B4E9", "#222222", "#8C8C8C"
SHAPES = {
    BLUE: "square",
    ORANGE: "triangle-right",
    GREEN: "triangle-up",
    PINK: "triangle-down",
    RED: "cross",
    SKY: "diamond",
    BLACK: "circle",
    GREY: "triangle-left",
    "#882255": "circle",
    "#999933": "square",
    "#332288": "diamond",
    "#AA4499": "cross",
    "#44AA99": "triangle-down",
    "#661100": "triangle-up",
    "#117733": "triangle-right",
    "#CC6677": "square",
}
COLOURS = {
    "iid": BLACK,
    "iid@turns": BLACK,
    "iid-cached": GREY,
    "tree": BLUE,
    "rejection": SKY,
    "prompt": RED,
    "vote": PINK,
    "iid-tuned": ORANGE,
    "best-first@turns": ORANGE,
    "commonest@turns": ORANGE,
    "best-first": "#882255",
    "commonest": "#999933",
    "surest": GREEN,
    "refine": "#332288",
    "stepwise": "#44AA99",
    "reward-first": "#AA4499",
    "adaptive-vote": "#CC6677",
    "best": "#117733",
    "weighted-vote": "#661100",
}
"""The colours of the built-in arms."""
KINDS = {
    "right": BLUE,
    "wrong": ORANGE,
    "answer": SKY,
    "no answer": GREY,
    "unexplored": "#cfcfcf",
    "rare or none": "#cfcfcf",
}
"""The colour of each kind of answer."""


def kind_of(answer: str | None, right: Collection[str] | None) -> str:
    """Return "right" or "wrong", or just "answer" where the right answers are not known."""
    return "answer" if right is None else "right" if answer in right else "wrong"


def colours(arms: Iterable[str]) -> dict[str, str]:
    """Give each arm a colour. A built-in arm has its own, unless an earlier arm took it."""
    names, found = list(dict.fromkeys(arms)), dict[str, str]()
    for name in names:
        if name in COLOURS and COLOURS[name] not in found.values():
            found[name] = COLOURS[name]
    spare = cycle([colour for colour in SHAPES if colour not in found.values()] or list(SHAPES))
    return {name: found.get(name) or next(spare) for name in names}
