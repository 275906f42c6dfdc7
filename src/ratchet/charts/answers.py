"""Charts of a model's answers: exact, from the token tree, or counted from draws."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import altair as alt
import pandas as pd

from ratchet.display.charts import (
    HEIGHT,
    LETTER_WIDTH,
    PERCENT,
    WHOLE,
    WIDTH,
    Chart,
    Single,
    layers,
    width_beside,
)
from ratchet.display.labels import label, labels
from ratchet.display.palette import BLUE, GREY, ORANGE, SKY
from ratchet.studies.distributions.exact import Distribution, Reply
from ratchet.studies.distributions.peakedness import AnswerCounts, Peakedness

BARS, DEPTH, THINNEST, LABELLED = 12, 8, 0.004, 0.075
TASKS_SHOWN, ANSWERS_SHOWN = 100, 6
SIZES = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 100, 256, 1024)
KINDS = {
    "right": BLUE,
    "wrong": ORANGE,
    "answer": SKY,
    "no answer": GREY,
    "unexplored": "#cfcfcf",
    "rare or none": "#cfcfcf",
}


def kind_of(answer: str, right: Collection[str] | None) -> str:
    return "answer" if right is None else "right" if answer in right else "wrong"


def _by_kind(frame: pd.DataFrame) -> alt.Color:
    used = [kind for kind in KINDS if kind in set(frame["kind"])]
    colour = alt.Color("kind:N").scale(domain=used, range=[KINDS[kind] for kind in used])
    return colour.legend(title=None, orient="top")


def likeliest_answers(d: Distribution) -> Chart:
    names = labels(list(d.answers)[:BARS])
    rows = [
        (f"{rank}. {name}", d.answers[answer], kind_of(answer, d.right))
        for rank, (answer, name) in enumerate(names.items(), 1)
    ]
    rest = {"no answer": d.unanswered, "unexplored": d.unexplored}
    rows += [(kind, mass, kind) for kind, mass in rest.items() if mass]
    frame = pd.DataFrame(rows, columns=["answer", "probability", "kind"]).round(4)
    base = alt.Chart(frame, width=width_beside(frame["answer"]), height=alt.Step(17)).encode(
        x=alt.X("probability:Q", axis=PERCENT), y=alt.Y("answer:N", sort=None, title=None)
    )
    ticks = base.transform_filter("datum.kind == 'right'").mark_text(text="✓", dx=9, aria=False)
    caption = "The likeliest answers. Unexplored replies could add to any of them."
    if d.draws:
        caption = f"The commonest answers in {d.draws} draws: sampled shares, not exact ones."
    return layers(base.mark_bar().encode(color=_by_kind(frame)), ticks, caption=caption)


def token_tree(d: Distribution, refuted: Collection[str] = (), width: int = WIDTH) -> Chart:
    """The mass of refuted answers is moved to the others."""
    kept = [reply for reply in d.replies if reply.answer not in refuted]
    total = sum(reply.probability for reply in kept) + d.unexplored
    columns = ["x", "x2", "y", "y2", "good", "said", "token"]
    frame = pd.DataFrame(_boxes(kept, 0, 0.0, total, d.right or ()), columns=columns).round(4)
    room = int(width / max(frame["x2"], default=1) / LETTER_WIDTH)
    masses = frame["y2"] - frame["y"]
    frame["text"] = [_box_text(*box, room) for box in zip(frame["token"], masses, strict=True)]
    base = alt.Chart(frame, width=width, height=HEIGHT)
    fill = alt.Color("good:N", legend=None).scale(
        domain=[True, False], range=["#8ecbee", "#f6d48a"]
    )
    boxes = base.mark_rect(stroke="white").encode(
        x=alt.X("x:Q", title="tokens into the reply").axis(tickMinStep=1, format="d", grid=False),
        x2="x2:Q",
        y=alt.Y("y:Q", title="probability", axis=PERCENT).scale(domain=[0, 1], reverse=True),
        y2="y2:Q",
        color=fill,
        description="said:N",
    )
    centres = base.transform_calculate(x="datum.x + 0.5", y="(datum.y + datum.y2) / 2")
    texts = centres.mark_text(fontSize=12, aria=False).encode(x="x:Q", y="y:Q", text="text:N")
    caption = (
        "Each column is a token, and height is probability. Blue leads to a right answer; the gap "
        "at the foot is unexplored or too thin to draw."
    )
    return layers(boxes, texts, caption=caption)


def _box_text(token: str, mass: float, room: int) -> str:
    """As much as its box has `room` for, in letters."""
    if mass < LABELLED:
        return ""
    with_mass = f"{token} · {mass:.0%}"
    return with_mass if len(with_mass) <= room else label(token, room)


def _boxes(
    replies: list[Reply], depth: int, top: float, total: float, right: Collection[str]
) -> Iterator[tuple[object, ...]]:
    groups = defaultdict(list)
    for reply in replies:
        if len(reply.pieces) > depth:
            groups[reply.pieces[depth]].append(reply)
    masses = {piece: sum(r.probability for r in group) / total for piece, group in groups.items()}
    for piece, mass in sorted(masses.items(), key=lambda item: -item[1]):
        if mass < THINNEST or depth == DEPTH:
            break
        prefix = label("".join(groups[piece][0].pieces[: depth + 1]), 60)
        ends = piece.startswith("<|") or not piece
        token = "end" if ends else label(piece.replace(" ", "␣"))
        good = any(reply.answer in right for reply in groups[piece])
        yield depth, depth + 1, top, top + mass, good, f"{prefix}: {mass:.1%}", token
        yield from _boxes(groups[piece], depth + 1, top, total, right)
        top += mass


def rarefaction(result: Peakedness) -> Chart:
    sizes = [*(size for size in SIZES if size < result.draws), result.draws]
    rows = [(size, *result.distinct(size)) for size in sizes]
    frame = pd.DataFrame(rows, columns=["draws", "distinct", "low", "high"]).round(2)
    x, y = alt.X("draws:Q", axis=WHOLE), alt.Y("distinct:Q", title="distinct answers")
    base = alt.Chart(frame, width=WIDTH, height=HEIGHT).encode(x=x)
    top = min(result.draws, frame["high"].max() * 1.3)
    ideal = alt.Chart(pd.DataFrame({"draws": [0, top], "distinct": [0, top]})).encode(x=x, y=y)
    band = base.encode(y=alt.Y("low:Q", title="distinct answers"), y2="high:Q")
    return layers(
        ideal.mark_line(color=GREY, strokeDash=[4, 3], aria=False),
        band.mark_area(color=BLUE, opacity=0.15, aria=False),
        base.mark_line(color=BLUE, point=alt.OverlayMarkDef(color=BLUE)).encode(y=y),
        caption="Distinct answers against draws, with a 95% interval over tasks. "
        "The dashed line has no repeats.",
    )


def answers_by_task(result: Peakedness) -> Chart:
    rows = []
    shown = result.tasks[:TASKS_SHOWN]
    names = labels(task.id for task in shown)
    for task in shown:
        pieces, start = list(_pieces(task)), 0.0
        answers = labels((answer for answer, _, _ in pieces), 80)
        for answer, count, kind in pieces:
            end = start + count / task.draws
            rows.append((names[task.id], f"{answers[answer]}: {count} draws", kind, start, end))
            start = end
    frame = pd.DataFrame(rows, columns=["task", "said", "kind", "from", "to"]).round(3)
    caption = "Each bar is a task, and each piece an answer. Point at a piece to read it."
    if len(result.tasks) > TASKS_SHOWN:
        caption += f" The first {TASKS_SHOWN} tasks are shown."
    bars = Single(
        frame, width=width_beside(frame["task"]), height=alt.Step(17), description=caption
    )
    return bars.mark_bar(stroke="white").encode(
        x=alt.X("from:Q", title="share of draws", axis=PERCENT),
        x2="to:Q",
        y=alt.Y("task:N", sort=None, title=None),
        color=_by_kind(frame),
        description="said:N",
    )


def _pieces(task: AnswerCounts) -> Iterator[tuple[str, int, str]]:
    """The commonest answers and the right ones, and then all the rest as one."""
    rest = task.draws
    for rank, (answer, count) in enumerate(task.counts.items()):
        kind = kind_of(answer, task.right)
        if rank < ANSWERS_SHOWN or kind == "right":
            yield answer, count, kind
            rest -= count
    if rest:
        yield "others", rest, "rare or none"
