"""A model as a verifier."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ratchet.answers.reply import without_reasoning
from ratchet.verifiers.verdict import Verdict

QUESTION = """Question:
{prompt}

Proposed answer:
{reply}

Is the proposed answer correct? Reply with yes or no."""


@dataclass(frozen=True)
class Judge:
    """Asks a model, or any `ask(prompt) -> str`. A reply that is not yes or no is undecided."""

    ask: Callable[[str], str]
    question: str = QUESTION
    kind = "judge model"

    @property
    def workers(self) -> int:
        return getattr(self.ask, "concurrency", 1)

    def opinion(self, number: int) -> "Judge":
        """A model would repeat its stored reply, so it is asked for another draw."""
        again = getattr(self.ask, "another_reply", None)
        return replace(self, ask=partial(again, index=number)) if again else self

    def __call__(self, reply: str, task: Any) -> Verdict:
        said = self.ask(self.question.format(prompt=task.prompt, reply=task.prefill + reply))
        word = re.match(r"\W*(yes|no)\b", without_reasoning(said), re.IGNORECASE)
        if word is None:
            return Verdict("undecided", said)
        return Verdict("accepted" if word[1].lower() == "yes" else "refuted", said)
