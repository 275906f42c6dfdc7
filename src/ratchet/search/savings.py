"""Where a verifier refutes exact replies, the key that would have spared it the most calls."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ratchet import answers
from ratchet.answers.key import Key
from ratchet.search.receipt import Receipt

USUAL = ("text", "phrase", "number", "choice", "boolean", "code")
"""The most cautious first, since it wins a tie."""
WORTH_SAYING = 0.1
MOST_TASKS = 200

Calls = Sequence[tuple[str, bool]]
"""One search's replies that got a verdict, each with whether it was accepted."""


class Saving(NamedTuple):
    key: str
    saved: int
    calls: int

    @property
    def cure(self) -> str:
        flag = self.key.replace("_", "-")
        return f"if the verifier heeds only what the key {flag} reads, name it with --key or key="

    def __str__(self) -> str:
        flag = self.key.replace("_", "-")
        return f"the key {flag} would have saved {self.saved:,} of {self.calls:,} verifier calls"


def best_saving(receipts: Iterable[Receipt], suited: str) -> Saving | None:
    """`suited` names the key that grades."""
    by_task: dict[str, list[Calls]] = defaultdict(list)
    for receipt in receipts:
        checks = (e for e in receipt.events if e.outcome in ("accepted", "refuted"))
        by_task[receipt.task].append([(e.text, e.outcome == "accepted") for e in checks])
    return saving_in(list(by_task.values())[:MOST_TASKS], suited)


def saving_in(tasks: Sequence[Sequence[Calls]], suited: str) -> Saving | None:
    """No key is offered that merges an accepted reply with a refuted one, or misses an answer."""
    calls = sum(len(search) for searches in tasks for search in searches)
    best = None
    for name in dict.fromkeys([suited, *USUAL]):
        if calls > 2 and name in answers.BY_NAME:
            saved = [_saved(searches, answers.BY_NAME[name]) for searches in tasks]
            total = 0 if None in saved else sum(filter(None, saved))
            if total >= max(2, WORTH_SAYING * calls) and (best is None or total > best.saved):
                best = Saving(name, total, calls)
    return best


def _saved(searches: Sequence[Calls], key: Key) -> int | None:
    verdicts = {call: key(call[0]) for search in searches for call in search}
    accepted = {answer for (_, passed), answer in verdicts.items() if passed}
    refuted = {answer for (_, passed), answer in verdicts.items() if not passed}
    if None in accepted or accepted & refuted:
        return None
    saved = 0
    for search in searches:
        wordings = {call: verdicts[call] for call in search if verdicts[call] is not None}
        saved += len(wordings) - len(set(wordings.values()))
    return saved
