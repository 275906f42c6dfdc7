"""Which key suits some gold answers, and how a user's own key is called."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ratchet import answers
from ratchet.answers.fitting import fitted
from ratchet.answers.key import Key, Suited, name_of, settles
from ratchet.answers.truths import TRUTHS
from ratchet.errors import InputError, RunError, warn_once
from ratchet.user_code import fingerprint
from ratchet.verifiers.verdict import takes_task

_NUMBER = r"[-+−]?[$€£]?-?(\d[\d,]*+(\.\d*+|/\d++)?|\.\d++)([eE][-+]?\d++)?"
_SYMBOL = r"(?:[kcm]?m|[km]?g|m?[lL]|s|min|h|ft|in|mph|°[CF]?|k?[JWN]|USD|EUR|[%€$£])"
_UNIT_WORDS = r" (?![ap]m\b|(?:and|or|to|of)\b)[a-z]{2,}+( [a-z]++){0,2}"
_UNIT = rf" ?{_SYMBOL}(?:/{_SYMBOL})?(?:\^[23]|[²³])?|{_UNIT_WORDS}"
_QUANTITY = re.compile(rf"{_NUMBER}(?:{_UNIT})?")
_LETTER = re.compile(r"\(?[A-Ja-j]\)?|\([A-Z]\)")


NO_GOLD = Suited(answers.text, "there are no gold answers")
UNNAMED = Suited(answers.text, "no key was named")


@dataclass(frozen=True)
class Verbatim:
    """The key `exact`, but a reply that is cut off after a `suited` key's answer still counts."""

    suited: Key
    __name__ = "exact"

    def __call__(self, reply: str) -> str | None:
        return answers.exact(reply)

    @property
    def survives_cut(self) -> Any:
        return settles(self.suited)


def suited_key(golds: Iterable[str | None]) -> Suited:
    """The key for a set of gold answers, where the user names none."""
    known = {gold.strip() for gold in golds if gold}
    if not known:
        return NO_GOLD
    if all(map(_QUANTITY.fullmatch, known)):
        return Suited(answers.number, "the gold answers are numbers")
    if all(map(_LETTER.fullmatch, known)):
        return Suited(answers.choice, "the gold answers are letters")
    if all(gold.lower().rstrip(".") in TRUTHS for gold in known):
        return Suited(answers.boolean, "the gold answers are yes or no, or true or false")
    if any(re.search(r"\\[a-z]{2,}", gold) for gold in known):
        return Suited(answers.math, "some gold answers have LaTeX")
    return Suited(answers.phrase, "the gold answers are words")


def key_of_one(usual: Suited, gold: str | None) -> Suited:
    """Among answers of mixed kinds, a number is still read as a number, and "(B)" as a letter."""
    if usual.key is not answers.phrase or gold is None:
        return usual
    own = suited_key([gold]).key
    if own is usual.key or (own is answers.choice and not gold.startswith("(")):
        return usual
    return Suited(own, "the gold answers are of mixed kinds, and each is read as its own")


def bound(key: Key, task: Any) -> Key:
    """A function of the reply alone. A key that remembers replies starts afresh."""
    if hasattr(key, "for_task"):
        return key.for_task(task.transcript)  # type: ignore[no-any-return]
    return _UsersKey(key, task) if is_users(key) else fitted(key, task.answer)


def is_users(key: Key) -> bool:
    module = getattr(getattr(key, "func", key), "__module__", None) or ""  # `func` of a partial
    return not module.startswith("ratchet.")


@dataclass(frozen=True, eq=False)
class _UsersKey:
    key: Key
    task: Any

    def __call__(self, reply: str) -> str | None:
        try:
            return self.key(reply, self.task) if self._takes_task else self.key(reply)
        except (InputError, RunError):
            raise
        except Exception as error:
            cause = f"the key {name_of(self.key)} raised {type(error).__name__}"
            warn_once(f"{cause}; such replies are counted as unanswered")
            return None

    @cached_property
    def _takes_task(self) -> bool:
        return takes_task(self.key)

    @property
    def settled(self) -> Any:
        return settles(self.key)

    @cached_property
    def fingerprint(self) -> str:
        """Only a key that settles shapes what is stored."""
        if self.settled is None:
            return name_of(self.key)
        seen = (self.task.answer, self.task.data) if self._takes_task else None
        return f"{name_of(self.key)}/{fingerprint(self.key, self.settled, seen)}"
