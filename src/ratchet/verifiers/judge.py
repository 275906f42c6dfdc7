"""A model as a verifier."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

from ratchet.answers.key import WITHHELD
from ratchet.answers.truths import verdict
from ratchet.runtime.jobs import run
from ratchet.verifiers.costly import Owner, Terms, code_of, kept, require_terms
from ratchet.verifiers.verdict import Parallel, Verdict, Verifier, call_async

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

    A `question` of your own has `{prompt}` and `{reply}` in it. It is asked once for a reply, and
    `name`, `price` and `same_verifier` are as in `Costly`. A server's or a local model needs no
    name, and its tokens are priced by its own `prices`.
    """

    ask: Callable[[str], Any]
    question: str = QUESTION
    _: KW_ONLY
    name: str | None = None
    price: float = 0.0
    same_verifier: bool = False
    _draw: int = field(default=0, repr=False)
    _owner: Owner = field(default_factory=Owner, repr=False, compare=False)
    _code: str = field(default="", init=False, repr=False)
    kind = "judge model"

    def __post_init__(self) -> None:
        require_terms(self.name, self.price)
        if self.name and not self.same_verifier:
            object.__setattr__(self, "_code", code_of(getattr(self.ask, "function", self.ask)))

    @property
    def workers(self) -> int:
        return getattr(self.ask, "concurrency", 1)

    def opinion(self, number: int) -> "Judge":
        """A model would repeat its stored reply, so it is asked for another draw."""
        return replace(self, _draw=number)

    def __call__(self, reply: str, task: Any) -> Verdict:
        return run(self.check_async(reply, task))

    async def check_async(self, reply: str, task: Any) -> Verdict:
        prompt, shown = getattr(task, "transcript", task.prompt), task.whole(reply)
        if self._is_async:
            judge: Verifier = partial(self._judge, prompt, shown)
        else:
            judge = Parallel(partial(self._judge_plainly, prompt, shown), self.workers)
        ask = partial(call_async, judge, reply, task)
        if getattr(self.ask, "folder", None) and not self.price:  # its own store has its replies
            return await ask()
        return await kept(await self._terms(), reply, task, ask)

    async def _terms(self) -> Terms:
        model: Any = self.ask
        question: list[Any] = [self._draw, self.question]
        if not getattr(model, "is_told_settings", False):
            return Terms(self.name, self._owner, self.price, question, self._code)
        await model.tie_store()
        question += [model.identity, vars(model.sampling), model.store.served]
        return Terms(self.name or model.name, self._owner, self.price, question, "")

    @property
    def _is_async(self) -> bool:
        return hasattr(self.ask, "reply_draw") or inspect.iscoroutinefunction(self.ask)

    def _judge_plainly(self, prompt: str, reply: str, _: str) -> Verdict:
        """For an `ask` that is a plain function, which is called as any plain verifier is."""
        return _verdict(self.ask(_filled(self.question, prompt, reply)), reply)

    async def _judge(self, prompt: str, reply: str, _: str) -> Verdict:
        model: Any = self.ask
        question = _filled(self.question, prompt, reply)
        if not hasattr(model, "reply_draw"):
            return _verdict(await self.ask(question), reply)
        is_usual = self.question == QUESTION
        if is_usual and (stored := await self._stored_in_one_word(prompt, reply)) is not None:
            return stored
        if is_usual and "max_tokens" not in model.chosen:
            model = model.with_defaults(max_tokens=ROOM)
        draw = await model.reply_draw(question, self._draw)
        if draw.finish in WITHHELD:
            return Verdict("undecided", f"the judge's server withheld its reply ({draw.finish})")
        if is_usual and draw.finish == "length" and verdict(draw.text, reply, True) is None:
            return Verdict("undecided", f"the judge was cut off before its verdict: {draw.text}")
        return _verdict(draw.text, reply)

    async def _stored_in_one_word(self, prompt: str, reply: str) -> Verdict | None:
        model: Any = self.ask
        question = _filled(ONE_WORD_QUESTION, prompt, reply)
        for asked in (model, model.with_defaults(max_tokens=ONE_WORD_ROOM)) if model.folder else ():
            if draw := await asked.stored_reply(question, self._draw):
                said = _verdict("" if draw.finish in WITHHELD else draw.text, reply)
                return None if said.decision is None else said
        return None


def _filled(question: str, prompt: str, reply: str) -> str:
    """A question that is no format string, as one with a JSON example, keeps its other braces."""
    with suppress(LookupError, ValueError):
        return question.format(prompt=prompt, reply=reply)
    return reply.join(part.replace("{prompt}", prompt) for part in question.split("{reply}"))


def _verdict(said: str, reply: str) -> Verdict:
    is_right = verdict(said, reply)
    if is_right is None:
        return Verdict("undecided", said)
    return Verdict("accepted" if is_right else "refuted", said)
