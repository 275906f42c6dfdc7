"""Training data from a run's verdicts, in the conversational layouts of TRL and mlx-lm."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from ratchet.errors import InputError
from ratchet.experiment.grading import Grade
from ratchet.records.text import replacing
from ratchet.search.receipt import Receipt
from ratchet.tasks.messages import Turn, as_messages, with_system
from ratchet.tasks.task import Task

Searches = Sequence[tuple[Receipt, Grade]]


class Asked(NamedTuple):
    """A task's own conversation, whatever an arm or a policy added to it, and its gold answer."""

    turns: tuple[Turn, ...]
    prefill: str
    gold: str | None = None

    @classmethod
    def of(cls, task: Task) -> "Asked":
        return cls((*task.earlier, Turn("user", task.prompt)), task.prefill, task.answer)


def _accepted(searches: Searches) -> list[str]:
    """Without those that a gold answer or a grader found wrong."""
    right = (r.reply for r, grade in searches if r.accepted and grade.solved)
    return list(dict.fromkeys(filter(None, right)))


def _refuted(searches: Searches) -> list[str]:
    """Without those of a search that refuted a right answer, or any that was also accepted."""
    winners = [receipt for receipt, _ in searches if receipt.accepted]
    texts, answers = {r.reply for r in winners}, {r.answer for r in winners}
    events = (e for receipt, grade in searches if not grade.gold_exclusions for e in receipt.events)
    refuted = (e for e in events if e.outcome == "refuted" and e.text not in texts)
    wrong = (e.text for e in refuted if e.about == "reply" or e.answer not in answers)
    return list(dict.fromkeys(wrong))


def _rows(kind: str, prompt: list[Turn], prefill: str, searches: Searches) -> Iterator[Any]:
    def reply(text: str) -> list[dict[str, str]]:
        return as_messages([Turn("assistant", (prefill + text).strip())])

    asked = as_messages(prompt)
    if kind == "sft":
        yield from ({"messages": asked + reply(text)} for text in _accepted(searches))
        return
    for good, bad in product(map(reply, _accepted(searches)), map(reply, _refuted(searches))):
        if good != bad:
            yield {"prompt": asked, "chosen": good, "rejected": bad}


def export(
    kind: str,
    path: str | os.PathLike[str],
    searches: Searches,
    asked: Mapping[str, Asked],
    system: str | None,
) -> int:
    if kind not in ("sft", "pairs"):
        raise InputError(f'an export is "sft" or "pairs", not {kind!r}')
    by_task: dict[str, list[tuple[Receipt, Grade]]] = {}
    for receipt, grade in searches:
        by_task.setdefault(receipt.task, []).append((receipt, grade))
    if by_task.keys() - asked.keys():
        raise InputError("these runs were saved without their prompts; run again from the store")
    lines: dict[str, None] = {}
    for task, found in by_task.items():
        turns, prefill, _ = asked[task]
        rows = _rows(kind, with_system(system or None, turns), prefill, found)
        lines.update(dict.fromkeys(map(json.dumps, rows)))
    with replacing(path) as file:
        file.writelines(f"{line}\n" for line in lines)
    return len(lines)
