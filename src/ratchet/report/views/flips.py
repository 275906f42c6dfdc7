"""Tasks on which two arms differ, each of which opens to show its draws."""

from collections import Counter
from collections.abc import Callable, Iterable

from markupsafe import Markup

from ratchet.experiment.outcomes import Outcomes
from ratchet.experiment.runs import ByTask
from ratchet.logs.log import Log
from ratchet.report.html import bullets, code, details, join, p
from ratchet.search.receipt import Receipt
from ratchet.stats.comparison import Comparison

TITLE = "Flipped tasks"
MAX_FLIPS, MAX_DRAWS, MAX_TEXT = 300, 40, 400

Lines = Callable[[str], Iterable[Markup]]


def draws_of(receipt: Receipt) -> Markup:
    marks = {"accepted": "✓", "refuted": "✗"}
    events = [event for event in receipt.events if event.outcome != "explored"]
    shown = (
        Markup("{}&nbsp;{}").format(code(e.text[:MAX_TEXT]), marks.get(e.outcome, f"({e.outcome})"))
        for e in events[:MAX_DRAWS]
    )
    more = f", and {len(events) - MAX_DRAWS} more" if len(events) > MAX_DRAWS else ""
    return Markup(", ").join(shown) + more


def _flipped(found: Comparison, outcomes: Outcomes, lines: Lines, label: str = "") -> Markup:
    a, b = outcomes.scores(found.a), outcomes.scores(found.b)

    def opened(task: str) -> Markup:
        rates = f"{found.a} {a[task]:.0%}, {found.b} {b[task]:.0%}"
        return details(f"{task[:120]}: {rates}", bullets(lines(task)))

    def group(how: str, tasks: tuple[str, ...]) -> Markup | None:
        said = f"{label}{found.a} does {how} than {found.b} on {len(tasks)} of {found.tasks} tasks"
        if len(tasks) > MAX_FLIPS:
            said += f" (the first {MAX_FLIPS} are shown)"
        return details(said, *map(opened, tasks[:MAX_FLIPS])) if tasks else None

    if not found.gained and not found.lost:
        return p(f"{label}{found.a} and {found.b} differ on none of {found.tasks} tasks.")
    return join(group("better", found.gained), group("worse", found.lost))


def of_searches(
    found: Comparison, outcomes: Outcomes, receipts: ByTask, prefix: str = ""
) -> Markup:
    """The draws of the seeds on which just one arm was right. Receipts name arms with `prefix`."""
    arms = {prefix + arm: arm for arm in (found.a, found.b)}
    correct = outcomes.frame.pivot(index=["task", "seed"], columns="arm", values="solved")
    differing = set(correct.index[correct[found.a] != correct[found.b]])

    def lines(task: str) -> list[Markup]:
        return [
            Markup("seed {}, {}: {}").format(r.seed, arms[arm], draws_of(r))
            for arm, r in sorted(receipts[task], key=lambda run: run[1].seed)
            if arm in arms and (task, r.seed) in differing
        ]

    return _flipped(found, outcomes, lines, prefix.replace("/", ": "))


def of_log(found: Comparison, outcomes: Outcomes, log: Log) -> Markup:
    def lines(task: str) -> list[Markup]:
        tally = Counter(
            (sample.text[:MAX_TEXT], bool(sample.correct)) for sample in log.tasks[task]
        )
        return [
            Markup("{} × {} {}").format(count, code(text), "✓" if right else "✗")
            for (text, right), count in tally.most_common(MAX_DRAWS)
        ]

    return _flipped(found, outcomes, lines)
