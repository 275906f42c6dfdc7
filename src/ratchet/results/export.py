"""Training data from a run's verdicts, in the conversational layouts of TRL and mlx-lm."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from ratchet import answers
from ratchet.answers.objects import parsed
from ratchet.errors import InputError, RunError
from ratchet.records.writing import replacing
from ratchet.results.grading import Grade
from ratchet.search.receipt import Event, Receipt
from ratchet.tasks.messages import (
    Message,
    for_templates,
    last_asked,
    messages_of,
    with_system,
)
from ratchet.tasks.task import Asked

_LETTER = re.compile(r"\b([B-HJ]|A(?! [a-z]))\b(?!['’]\w)")
"""Of an option, and not the word "A"."""

Searches = Sequence[tuple[Receipt, Grade]]
Systems = Mapping[tuple[str, str | None], str | None]
"""The system prompt, by arm and, in a cascade, by model."""


class _Reply(NamedTuple):
    conversation: tuple[Message, ...]
    turn: Message


class _Format(NamedTuple):
    systems: Systems
    with_reasoning: bool


def _stands_alone(event: Event) -> bool:
    """Return whether an event is a whole reply to its arm's prompt, and keeps to one answer."""
    return not (event.cut_off or event.reprompted or _changes_its_mind(event))


def _changes_its_mind(event: Event) -> bool:
    """Some keys read the answer that a reply opens with, as in "B. No, wait: C"."""
    if event.answer == answers.leading_number(event.text):
        return answers.number(event.text) not in (None, event.answer)
    letters = _LETTER.findall(event.text)
    return bool(letters) and event.answer == letters[0] != letters[-1]


def _accepted(searches: Searches) -> Iterator[tuple[Receipt, Event]]:
    """Yield the accepted replies, but for those that grading failed or left undecided."""
    for receipt, grade in searches:
        if receipt.accepted and grade.solved:
            yield receipt, next(event for event in receipt.events if event.outcome == "accepted")
        yield from ((receipt, receipt.events[index]) for index in grade.further)


def _refuted(searches: Searches) -> Iterator[tuple[Receipt, Event]]:
    """Yield the refuted replies, unless one was also accepted, or its search refuted the gold."""
    winners = [e for receipt, _ in searches for e in receipt.events if e.outcome == "accepted"]
    texts, accepted = {event.text for event in winners}, {event.answer for event in winners}
    for receipt in (receipt for receipt, grade in searches if not grade.gold_exclusions):
        for event in (e for e in receipt.events if e.outcome == "refuted" and e.text not in texts):
            if event.about == "reply" or event.answer not in accepted:
                yield receipt, event


def _replies(found: Iterable[tuple[Receipt, Event]], asked: Asked, form: _Format) -> list[_Reply]:
    """Return each distinct reply with the system prompt and the prompt that it answered."""
    replies = []
    for receipt, event in found:
        if _stands_alone(event):
            of_arm = form.systems.get((receipt.arm, None))
            system = form.systems.get((receipt.arm, event.model), of_arm)
            turns = with_system(system or None, _conversation(asked, receipt))
            thought = event.reasoning.strip() if form.with_reasoning else ""
            opening = f"<think>\n{thought}\n</think>\n\n" if thought else ""
            replies.append(_Reply(tuple(turns), _turn(opening, event.text, asked)))
    return list(dict.fromkeys(replies))


def _conversation(asked: Asked, receipt: Receipt) -> list[Message]:
    turns, index = list(asked.turns), last_asked(asked.turns) or 0
    prompt = receipt.prompt or turns[index].content
    turns[index] = turns[index].saying(prompt + (asked.form.instruction if asked.form else ""))
    return turns


def _turn(opening: str, reply: str, asked: Asked) -> Message:
    """Return a reply as a turn. JSON goes without the words around it, as verifiers saw it."""
    if not (asked.form and (found := asked.form.read(reply)).json):
        return Message(role="assistant", content=opening + _trimmed(asked.prefill + reply))
    if not found.tools:
        return Message(role="assistant", content=opening + asked.form.bare(reply))
    calls = parsed(asked.form.bare(reply))
    message = {"role": "assistant", "content": opening, "tool_calls": calls}
    return messages_of([*asked.turns, message])[-1]


def _trimmed(text: str) -> str:
    """Strip a reply. One leading space is a tokenizer's, and more are the indent of code."""
    return re.sub(r"\A(?:[ \t]*\r?\n)+|\A (?=\S)", "", text.rstrip())


def _rows(kind: str, searches: Searches, asked: Asked, form: _Format) -> Iterator[dict[str, Any]]:
    tools = {"tools": json.loads(asked.form.tools)} if asked.form and asked.form.tools else {}
    accepted = _replies(_accepted(searches), asked, form)
    if kind == "sft":
        yield from (
            {"messages": for_templates([*r.conversation, r.turn])} | tools for r in accepted
        )
        return
    for good, bad in product(accepted, _replies(_refuted(searches), asked, form)):
        if good.conversation == bad.conversation and good != bad:
            parts = {"prompt": good.conversation, "chosen": [good.turn], "rejected": [bad.turn]}
            yield {name: for_templates(turns) for name, turns in parts.items()} | tools


def export(
    kind: str,
    path: str | os.PathLike[str],
    searches: Searches,
    asked: Mapping[str, Asked],
    systems: Systems,
    with_reasoning: bool,
) -> int:
    form = _Format(systems, with_reasoning)
    if kind not in ("sft", "pairs"):
        raise InputError(f'an export is "sft" or "pairs", not {kind!r}')
    by_task: dict[str, list[tuple[Receipt, Grade]]] = {}
    for receipt, grade in searches:
        by_task.setdefault(receipt.task, []).append((receipt, grade))
    if by_task.keys() - asked.keys():
        raise InputError("these runs were saved without their prompts; run again from the store")
    lines: dict[str, None] = {}
    for task, found in by_task.items():
        lines.update(dict.fromkeys(map(json.dumps, _rows(kind, found, asked[task], form))))
    target = Path(path).expanduser()
    if not lines and target.is_file() and target.stat().st_size:
        raise RunError(f"{path}: this run has no row to export, so the old file is kept")
    with replacing(path) as file:
        file.writelines(f"{line}\n" for line in lines)
    return len(lines)
