"""Each arm's colour and shape."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

import altair as alt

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
    **dict.fromkeys(["iid", "depth_only", "long_context"], BLACK),
    **dict.fromkeys(["iid-cached", "vanilla", "stateless"], GREY),
    **dict.fromkeys(["tree", "exclusion", "real", "full_architecture"], BLUE),
    **dict.fromkeys(["rejection", "shuffle"], SKY),
    **dict.fromkeys(["likeliest", "oracle"], GREEN),
    **dict.fromkeys(["prompt", "random"], RED),
    **dict.fromkeys(["vote", "swapped"], PINK),
    **dict.fromkeys(["iid-tuned", "delayed"], ORANGE),
    "exclusion_only": "#882255",
    "best-first": "#882255",
    "commonest": "#999933",
    "refine": "#332288",
    "stepwise": "#44AA99",
    "reward-first": "#AA4499",
    "adaptive-vote": "#CC6677",
    "best": "#117733",
    "weighted-vote": "#661100",
}
LEGEND_LETTERS, SYMBOL_LETTERS = 48, 5
"""The width of a legend on a phone, and the part of an entry that is not its name."""


def colours(arms: Iterable[str]) -> dict[str, str]:
    """A known name has its own colour, unless an arm before it took that. Others get the rest."""
    names, found = list(dict.fromkeys(arms)), dict[str, str]()
    for name in names:
        if name in COLOURS and COLOURS[name] not in found.values():
            found[name] = COLOURS[name]
    spare = cycle([colour for colour in SHAPES if colour not in found.values()] or list(SHAPES))
    return {name: found.get(name) or next(spare) for name in names}


def by_arm(
    arms: Iterable[str], field: str = "arm", shown: Iterable[str] | None = None
) -> dict[str, Any]:
    """Colour and shape for a chart of your own: `chart.encode(**by_arm(runs.arms))`.

    Given the same `arms`, each keeps its colour in every chart. The legend lists `shown`, or all.
    """
    painted = colours(arms)
    names, shapes = list(painted), [SHAPES[colour] for colour in painted.values()]
    legend = _legend(names if shown is None else list(dict.fromkeys(shown)))
    colour = alt.Color(f"{field}:N", legend=legend)
    return {
        "color": colour.scale(domain=names, range=list(painted.values())),
        "shape": alt.Shape(f"{field}:N", legend=legend).scale(domain=names, range=shapes),
    }


def _legend(names: list[str]) -> alt.Legend | None:
    if not names:
        return None
    widest = max(len(str(name)) for name in names) + SYMBOL_LETTERS
    columns = max(1, LEGEND_LETTERS // widest)
    return alt.Legend(title=None, orient="bottom", columns=columns, values=names)
