"""The colour and shape of each arm, and the colour of each kind of answer."""

from collections.abc import Collection, Iterable
from itertools import cycle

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


KINDS = {
    "right": BLUE,
    "wrong": ORANGE,
    "answer": SKY,
    "no answer": GREY,
    "unexplored": "#cfcfcf",
    "rare or none": "#cfcfcf",
}
"""Of answers. One is just an "answer" where nothing says which are right."""


def kind_of(answer: str | None, right: Collection[str] | None) -> str:
    return "answer" if right is None else "right" if answer in right else "wrong"


def colours(arms: Iterable[str]) -> dict[str, str]:
    """A known name has its own colour, unless an arm before it took that. Others get the rest."""
    names, found = list(dict.fromkeys(arms)), dict[str, str]()
    for name in names:
        if name in COLOURS and COLOURS[name] not in found.values():
            found[name] = COLOURS[name]
    spare = cycle([colour for colour in SHAPES if colour not in found.values()] or list(SHAPES))
    return {name: found.get(name) or next(spare) for name in names}
