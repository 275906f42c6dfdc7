"""What a search has ruled out, as the token tree needs it, and its name in the store."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, Protocol

from ratchet.draws.draw import Tokens, digest

SUMMED = "sum:"
"""Starts the name of what a draw avoided, where that name is a sum of hashes."""
FEW = 64
"""Up to so many paths and answers are named by listing them, which reads them all at each draw."""


class Rules(Protocol):
    """Say which texts are excluded besides the paths, so that whole subtrees can be closed.

    A `finish` of None stands for every reply that starts with the text.
    """

    @property
    def key(self) -> str:
        """With `constraints` and the refuted answers, it decides what `excludes` says."""

    @property
    def constraints(self) -> Sequence[dict[str, Any]]: ...

    def excludes(self, text: str, finish: str | None) -> bool: ...

    def answer(self, text: str, finish: str | None) -> str | None:
        """The answer whose refutation would exclude it, if there is one."""


class Avoid:
    """Replies whose mass the tree removes before a draw.

    Its lists only grow, so that a reader can go on from where it stopped. Other rules, or fewer
    paths, need a new one.
    """

    def __init__(self, rules: Rules | None, memory: dict[str, Any]) -> None:
        self.rules = rules
        self.paths: list[Tokens] = []
        self.answers: list[str] = []
        """The refuted ones, where there are rules."""
        self.replies: list[str] = []
        """Texts that are refuted, though their answers may not be."""
        self.memory = memory
        """By query id, what the sampler has learnt of the model's law. It outlasts the rules."""
        self.shares: dict[str, Any] = {}
        """By query id, the sums that the sampler keeps between draws."""
        self._sum = 0

    def add_path(self, path: Tokens) -> None:
        self.paths.append(path)
        self._sum += _hash(path)

    def add_answer(self, answer: str) -> None:
        self.answers.append(answer)
        self._sum += _hash(answer)

    @property
    def is_few(self) -> bool:
        return len(self.paths) + len(self.answers) <= FEW

    def listed_name(self) -> str:
        rules = self.rules
        label = digest(rules.key, sorted(self.answers), rules.constraints) if rules else ""
        return digest(sorted(self.paths), label)

    def summed_name(self) -> str:
        """Like `listed_name`, it does not depend on the order of exclusion."""
        rules = self.rules
        label = digest(rules.key, rules.constraints) if rules else ""
        return SUMMED + digest(self._sum, label)


def _hash(excluded: Tokens | str) -> int:
    return int.from_bytes(hashlib.blake2b(json.dumps(excluded).encode(), digest_size=16).digest())
