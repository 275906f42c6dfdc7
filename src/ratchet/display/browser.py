"""The browser of searches: the data that `searches.js` shows, within a page's room."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from markupsafe import Markup

from ratchet.display import html
from ratchet.display.labels import labels
from ratchet.display.page import SCRIPT
from ratchet.display.palette import colours
from ratchet.draws.spending import money
from ratchet.errors import InputError
from ratchet.experiment.export import Asked
from ratchet.experiment.runs import Runs
from ratchet.search.receipt import SIDE_CHECKS, Event, Receipt
from ratchet.stats.intervals import three_digits

TITLE = "Every search, task by task"
ROOM = 6_500_000
"""Bytes. With the flipped tasks and the charts, a page then stays under 10 MB."""
FIRST_ARMS, NAME_LETTERS = 3, 120
DIFFERING, UNSOLVED, ALIKE = "on which the arms differ", "that no arm solves", "solved alike"
"""Kinds of task, in the order in which they get room."""

_BROWSER = Markup(
    '<div class="searches"><script type="application/json">{}</script>'
    '<p class="note">Browsing the searches needs JavaScript, and in a notebook a trusted one.</p>'
    "</div>"
)

Search = tuple[Receipt, bool | None, float | None]
"""A receipt, whether it solved its task, and its cost in money."""


def browser(
    runs: Sequence[Runs],
    tasks: Sequence[str] | None = None,
    first: Iterable[str] = (),
    room: int = ROOM,
) -> Markup:
    """`runs` have the same tasks and other arms. Named `tasks` are held whatever their size.

    The arms in `first` are those shown at the start.
    """
    searches, arms = _by_task(runs), [arm for each in runs for arm in each.arms]
    if unknown := [task for task in tasks or () if task not in searches]:
        raise InputError(f"no task has the id {unknown[0]!r:.80}; see the frame's column `task`")
    names = labels(tasks or searches, NAME_LETTERS)
    kinds = {task: _kind(searches[task]) for task in names}
    held: dict[str, str] = {}
    for task in sorted(names, key=lambda task: (DIFFERING, UNSOLVED, ALIKE).index(kinds[task])):
        entry = _as_json(_task(names[task], runs[0]._asked.get(task), searches[task], arms))
        if tasks or len(entry) < room:
            held[task], room = entry, room - len(entry) - 1

    shown, painted = list(first) or arms[:FIRST_ARMS], _colours(arms)
    about = [{"name": arm, "colour": painted[arm], "shown": arm in shown} for arm in arms]
    entries = ",".join(held[task] for task in names if task in held)
    data = Markup(f'{{"arms":{_as_json(about)},"tasks":[{entries}]}}')
    left_out = Counter(kinds[task] for task in names if task not in held)
    return html.join(_omission(len(held), left_out), _BROWSER.format(data), SCRIPT)


def _by_task(runs: Sequence[Runs]) -> dict[str, list[Search]]:
    found: dict[str, list[Search]] = {}
    for each in runs:
        costs = each.frame.get("cost", [None] * len(each.receipts))
        solved = [None if grade.ungraded else grade.solved for grade in each._grades]
        for search in zip(each.receipts, solved, costs, strict=True):
            found.setdefault(search[0].task, []).append(search)
    return found


def _kind(searches: list[Search]) -> str:
    solves = Counter[str]()
    for receipt, solved, _ in searches:
        solves[receipt.arm] += bool(solved)
    if len(set(solves.values())) > 1:
        return DIFFERING
    return ALIKE if solves.total() else UNSOLVED


def _colours(arms: list[str]) -> dict[str, str]:
    """The commitment study has each arm in two channels, as `channel/arm`."""
    channels = ("enforce/", "prompt/")
    plain = {arm: arm.partition("/")[2] if arm.startswith(channels) else arm for arm in arms}
    painted = colours(plain.values())
    return {arm: painted[name] for arm, name in plain.items()}


def _omission(held: int, left_out: Counter[str]) -> Markup:
    if not left_out:
        return Markup()
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in left_out.items())
    return html.note(
        f"To keep the page small, {held:,} of {held + left_out.total():,} tasks are here, those on "
        f"which the arms differ first. Left out: {kinds}. The figures above count them all. In a "
        'notebook, runs.browse("ID") shows any task.'
    )


def _task(name: str, asked: Asked | None, searches: list[Search], arms: list[str]) -> list[Any]:
    """As `unpacked` in searches.js reads it. Each text is there once, and known by its place."""
    places = {"": 0}

    def text(value: str | None) -> int:
        return places.setdefault(value or "", len(places))

    def event(e: Event) -> list[int]:
        reward = "" if e.reward is None else three_digits(e.reward)
        texts = e.outcome, e.text, e.answer, e.feedback, reward, e.reasoning
        return _trimmed([e.tokens, *map(text, texts)])

    def search(r: Receipt, solved: bool | None, cost: float | None) -> list[Any]:
        other = [
            f"{aid.replace('_', ' ')} {getattr(r, aid)}" for aid in SIDE_CHECKS if getattr(r, aid)
        ]
        other += [f"money {money(cost)}"] if cost is not None and cost >= 0 else []
        other += ["a tied vote"] * r.tied
        ending = text(r.stop_reason), text(r.error), text(r.answer)
        costs = r.verifier_calls, r.generations, r.model_tokens, text(", ".join(other))
        grade = None if solved is None else int(solved)
        return [arms.index(r.arm), r.seed, grade, *ending, *costs, list(map(event, r.events))]

    turns = [*asked.turns, ("assistant", asked.prefill)] if asked else []
    conversation = [[text(role), text(content)] for role, content in turns if content]
    packed = [text(name), text(asked and asked.gold), conversation, [search(*s) for s in searches]]
    return [*packed, list(places)]


def _trimmed(values: list[int]) -> list[int]:
    while values and not values[-1]:
        values.pop()
    return values


def _as_json(value: Any) -> str:
    """In ASCII, and with no "<" that could end the element that holds it."""
    return json.dumps(value, separators=(",", ":")).replace("<", r"\u003c")
