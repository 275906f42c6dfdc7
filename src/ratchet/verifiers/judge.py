"""A model as a verifier."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ratchet.answers.key import WITHHELD
from ratchet.answers.truths import stated_verdict, verdict
from ratchet.runtime.jobs import run
from ratchet.verifiers.verdict import Verdict, call_async

_CASE = """Question:
{prompt}

Proposed answer:
{reply}

Is the proposed answer correct? """
QUESTION = f'{_CASE}Check it briefly, and then end with the line "Verdict: yes" or "Verdict: no".'
ROOM = 1024
"""Tokens for a judge's reasoning and verdict, unless its model was given a limit."""
ONE_WORD_QUESTION, ONE_WORD_ROOM = f"{_CASE}Reply with yes or no.", 16
"""A store may hold replies to this. They are read, so that no verdict is paid for twice."""


@dataclass(frozen=True)
class Judge:
    """Asks a model, or a plain or async `ask(prompt)`. Its final yes or no decides.

    A `question` of your own has `{prompt}` and `{reply}` in it.
    """

    ask: Callable[[str], Any]
    question: str = QUESTION
    _draw: int = field(default=0, repr=False)
    kind = "judge model"

    @property
    def workers(self) -> int:
        return getattr(self.ask, "concurrency", 1)

    def opinion(self, number: int) -> "Judge":
        """A model would repeat its stored reply, so it is asked for another draw."""
        return replace(self, _draw=number)

    def __call__(self, reply: str, task: Any) -> Verdict:
        if self._is_async:
            return run(self._judge(reply, task))
        return _verdict(self.ask(_filled(self.question, reply, task)))

    async def check_async(self, reply: str, task: Any) -> Verdict:
        return await call_async(self._judge if self._is_async else self, reply, task)

    @property
    def _is_async(self) -> bool:
        return hasattr(self.ask, "reply_draw") or inspect.iscoroutinefunction(self.ask)

    async def _judge(self, reply: str, task: Any) -> Verdict:
        model: Any = self.ask
        question = _filled(self.question, reply, task)
        if not hasattr(model, "reply_draw"):
            return _verdict(await self.ask(question))
        is_usual = self.question == QUESTION
        if is_usual and (stored := await self._stored_in_one_word(reply, task)) is not None:
            return stored
        if is_usual and "max_tokens" not in model.chosen:
            model = model.with_defaults(max_tokens=ROOM)
        draw = await model.reply_draw(question, self._draw)
        if draw.finish in WITHHELD:
            return Verdict("undecided", f"the judge's server withheld its reply ({draw.finish})")
        if is_usual and draw.finish == "length" and stated_verdict(draw.text) is None:
            return Verdict("undecided", f"the judge was cut off before its verdict: {draw.text}")
        return _verdict(draw.text)

    async def _stored_in_one_word(self, reply: str, task: Any) -> Verdict | None:
        model: Any = self.ask
        question = _filled(ONE_WORD_QUESTION, reply, task)
        for asked in (model, model.with_defaults(max_tokens=ONE_WORD_ROOM)) if model.folder else ():
            if await asked.has_reply(question, self._draw):
                said = _verdict(await asked.reply(question, self._draw))
                return None if said.decision is None else said
        return None


def _filled(question: str, reply: str, task: Any) -> str:
    asked = getattr(task, "transcript", task.prompt)
    return question.format(prompt=asked, reply=task.prefill + reply)


def _verdict(said: str) -> Verdict:
    is_right = verdict(said)
    if is_right is None:
        return Verdict("undecided", said)
    return Verdict("accepted" if is_right else "refuted", said)
