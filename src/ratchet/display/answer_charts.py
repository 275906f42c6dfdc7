"""Charts of a model's answers: their shares, their token tree, and how many are distinct."""

from collections import defaultdict
from collections.abc import Iterator

import altair as alt
import pandas as pd

from ratchet.display.charts import (
    HEIGHT,
    LETTER_WIDTH,
    PERCENT,
    WIDTH,
    Chart,
    diagonal,
    layers,
    whole,
    width_beside,
)
from ratchet.display.labels import label
from ratchet.display.palette import BLUE, KINDS

DEPTH, THINNEST, LABELLED = 8, 0.004, 0.075
NARROWEST, ON_END = 20, 270
"""Pixels of a column, and degrees of a label."""
TREE_COLOURS = {"right": "#8ecbee", "wrong": "#f6d48a", "answer": "#dcdcdc"}

Path = tuple[tuple[str, ...], float, str]
"""A reply's tokens, its probability, and its kind: right, wrong, or just an answer."""


def _by_kind(frame: pd.DataFrame) -> alt.Color:
    used = [kind for kind in KINDS if kind in set(frame["kind"])]
    colour = alt.Color("kind:N").scale(domain=used, range=[KINDS[kind] for kind in used])
    return colour.legend(title=None, orient="top")


def bars(frame: pd.DataFrame, caption: str) -> Chart:
    """A bar for each `answer`, with its `probability` and its `kind`."""
    base = alt.Chart(
        frame.round(4), width=width_beside(frame["answer"]), height=alt.Step(17)
    ).encode(x=alt.X("probability:Q", axis=PERCENT), y=alt.Y("answer:N", sort=None, title=None))
    ticks = base.transform_filter("datum.kind == 'right'").mark_text(text="✓", dx=9, aria=False)
    return layers(base.mark_bar().encode(color=_by_kind(frame)), ticks, caption=caption)


def distinct(frame: pd.DataFrame, caption: str) -> Chart:
    """`distinct` answers against `draws`, with a band from `low` to `high`."""
    x = alt.X("draws:Q", axis=whole(0, max(frame["draws"], default=1)))
    y = alt.Y("distinct:Q", title="distinct answers")
    base = alt.Chart(frame.round(2), width=WIDTH, height=HEIGHT).encode(x=x)
    top = min(frame["draws"].max(), round(frame["high"].max() * 1.3, 2))
    band = base.encode(y=alt.Y("low:Q", title="distinct answers"), y2="high:Q")
    return layers(
        diagonal(x, y, ["draws", "distinct"], top),
        band.mark_area(color=BLUE, opacity=0.15, aria=False),
        base.mark_line(color=BLUE, point=alt.OverlayMarkDef(color=BLUE)).encode(y=y),
        caption=caption,
    )


def token_tree(paths: list[Path], caption: str, width: int | None = None) -> Chart:
    width, columns = width or WIDTH, ["depth", "y", "y2", "kind", "said", "token"]
    frame = pd.DataFrame(_boxes(paths, 0, 0.0), columns=columns)
    frame = _labelled(_in_columns(frame, width)).round(4)
    base = alt.Chart(frame, width=width, height=HEIGHT)
    fill = alt.Color("kind:N", legend=None)
    across = alt.Axis(labels=False, ticks=False, grid=False)
    boxes = base.mark_rect(stroke="white").encode(
        x=alt.X("x:Q", title="tokens of the reply", axis=across).scale(
            domain=[0, width], nice=False
        ),
        x2="x2:Q",
        y=alt.Y("y:Q", title="probability", axis=PERCENT).scale(domain=[0, 1], reverse=True),
        y2="y2:Q",
        color=fill.scale(domain=list(TREE_COLOURS), range=list(TREE_COLOURS.values())),
        description="said:N",
    )
    centres = base.transform_calculate(x="(datum.x + datum.x2) / 2", y="(datum.y + datum.y2) / 2")
    texts = centres.mark_text(fontSize=12, aria=False).encode(
        x="x:Q", y="y:Q", text="text:N", angle=alt.Angle("angle:Q", scale=None)
    )
    return layers(boxes, texts, caption=caption)


def _in_columns(boxes: pd.DataFrame, width: int) -> pd.DataFrame:
    """Each column is wide enough for its labels, but for those that can stand on end.

    The last columns are left out if there is no room for them.
    """
    mass, length = boxes["y2"] - boxes["y"], LETTER_WIDTH * boxes["token"].map(len)
    must_lie = (mass >= LABELLED) & (length > HEIGHT * mass)
    needed = length.where(must_lie, 0).clip(lower=NARROWEST).groupby(boxes["depth"]).max()
    needed = needed[needed.cumsum() <= width]
    widths = needed + (width - needed.sum()) / max(1, len(needed))
    kept = boxes[boxes["depth"].isin(needed.index)]
    right = kept["depth"].map(widths.cumsum())
    return kept.assign(x=right - kept["depth"].map(widths), x2=right)


def _labelled(boxes: pd.DataFrame) -> pd.DataFrame:
    """With a token's mass, if there is room for that too."""
    texts, angles = [], []
    for box in boxes.to_dict("records"):
        mass, room = box["y2"] - box["y"], round(box["x2"] - box["x"]) // LETTER_WIDTH
        with_mass = f"{box['token']} · {mass:.0%}"
        text = with_mass if len(with_mass) <= room else box["token"]
        texts.append(text if mass >= LABELLED else "")
        angles.append(0 if len(text) <= room else ON_END)
    return boxes.assign(text=texts, angle=angles)


def _boxes(paths: list[Path], depth: int, top: float) -> Iterator[tuple[object, ...]]:
    groups = defaultdict(list)
    for path in paths:
        if len(path[0]) > depth:
            groups[path[0][depth]].append(path)
    masses = {piece: sum(mass for _, mass, _ in group) for piece, group in groups.items()}
    for piece, mass in sorted(masses.items(), key=lambda item: -item[1]):
        if mass < THINNEST or depth == DEPTH:
            break
        (pieces, _, first_kind), *_ = group = groups[piece]
        prefix = label("".join(pieces[: depth + 1]), 60)
        ends = piece.startswith("<|") or not piece
        token = "end" if ends else label(piece.replace(" ", "␣"))
        kind = "right" if any(kind == "right" for _, _, kind in group) else first_kind
        yield depth, top, top + mass, kind, f"{prefix}: {mass:.1%}", token
        yield from _boxes(group, depth + 1, top)
        top += mass
