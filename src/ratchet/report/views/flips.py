"""Tasks on which two arms differ, each of which opens to show a seed on which they did."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from markupsafe import Markup

from ratchet.display.html import bullets, details, fill, join, p, quotes, sample
from ratchet.display.labels import labels
from ratchet.experiment.outcomes import Outcomes
from ratchet.experiment.runs import ByTask, by_task
from ratchet.search.receipt import CHECKS, Receipt
from ratchet.stats.comparison import Comparison
from ratchet.studies.exclusion.replay import Replay

TITLE = "Flipped tasks"
MAX_FLIPS, MAX_DRAWS = 300, 40
ROOM = 1_500_000
"""Bytes, for all the flipped tasks of a page."""
MARKS = {"accepted": "✓", "refuted": "✗"}

Lines = Callable[[str, str], list[Markup]]
"""What to show of a task, given the arm that did better on it."""


def of_searches(
    found: Comparison, outcomes: Outcomes, receipts: ByTask, prefix: str = "", room: int = ROOM
) -> Markup:
    """Receipts name their arms with `prefix`."""
    lines = _differing_seed(found, outcomes, receipts, prefix)
    return _flipped(found, outcomes, lines, room, prefix.replace("/", ": "))


def of_replay(found: Comparison, result: Replay) -> Markup:
    """A task's samples, the right ones first, after its searches if those were kept."""
    kept = result._examples
    searches = kept and _differing_seed(found, kept, by_task(kept.receipts), "")

    def lines(task: str, winner: str) -> list[Markup]:
        tally = Counter((s.text, bool(s.correct)) for s in result.log.tasks[task]).most_common()
        shown = sorted(tally, key=lambda entry: not entry[0][1])[:MAX_DRAWS]
        quoted = quotes(text for (text, _), _ in shown)
        line = Markup("{} × {}&nbsp;{}")
        counts = [line.format(n, quoted[text], "✓" if right else "✗") for (text, right), n in shown]
        in_log = Markup("in the log: {}").format(_some(counts, len(tally)))
        return [*(searches(task, winner) if searches else ()), in_log]

    return _flipped(found, result.outcomes, lines, ROOM)


def _differing_seed(found: Comparison, outcomes: Outcomes, receipts: ByTask, prefix: str) -> Lines:
    pair = found.a, found.b
    solved = outcomes.frame.pivot(index=["task", "seed"], columns="arm", values="solved")
    seeds: dict[tuple[str, str], int] = {}
    for winner, loser in (pair, pair[::-1]):
        for task, seed in solved.index[(solved[winner] & ~solved[loser]).fillna(False)]:
            seeds.setdefault((task, winner), seed)

    def lines(task: str, winner: str) -> list[Markup]:
        if (seed := seeds.get((task, winner))) is None:
            return []
        by_arm = {arm: receipt for arm, receipt in receipts[task] if receipt.seed == seed}
        shown = {arm: by_arm[prefix + arm] for arm in pair}
        quoted = quotes(event.text for receipt in shown.values() for event in receipt.events)
        line = Markup("seed {}, {} ({}): {}")
        return [
            line.format(seed, arm, "solved" if arm == winner else "not solved", _draws(r, quoted))
            for arm, r in shown.items()
        ]

    return lines


def _draws(receipt: Receipt, quoted: Mapping[str, Markup]) -> Markup:
    """Of a long search, the first draws, every one that was verified, and the chosen one."""
    events = [event for event in receipt.events if event.outcome != "explored"]
    shown = [
        Markup("{}&nbsp;{}").format(quoted[e.text], MARKS.get(e.outcome, f"({e.outcome})"))
        for place, e in enumerate(events)
        if place < MAX_DRAWS or e.outcome in CHECKS or e.text == receipt.reply
    ]
    return _some(shown, len(events))


def _some(shown: list[Markup], of: int) -> Markup:
    left_out = f" ({of - len(shown):,} more are left out)" if of > len(shown) else ""
    return Markup(", ").join(shown) + left_out


def _flipped(
    found: Comparison, outcomes: Outcomes, lines: Lines, room: int, label: str = ""
) -> Markup:
    if not found.gained and not found.lost:
        return p(f"{label}{found.a} and {found.b} differ on none of {found.tasks} tasks.")
    a, b = outcomes.scores(found.a), outcomes.scores(found.b)

    def group(how: str, winner: str, tasks: Sequence[str]) -> Markup:
        opened, left = [], room // 2
        for task, name in labels(tasks[:MAX_FLIPS], 120).items():
            rates = fill(": {} {:.0%}, {} {:.0%}", found.a, a[task], found.b, b[task])
            shown = details(sample(name) + rates, bullets(lines(task, winner)))
            if (left := left - len(shown.encode(errors="replace"))) < 0:
                break
            opened.append(shown)
        said = f"{label}{found.a} does {how} than {found.b} on {len(tasks)} of {found.tasks} tasks"
        if len(opened) < len(tasks):
            said += f" (the first {len(opened)} are shown)"
        return details(said, *opened) if tasks else Markup()

    return join(group("better", found.a, found.gained), group("worse", found.b, found.lost))
