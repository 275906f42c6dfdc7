"""Verifiers made from other verifiers."""

from dataclasses import dataclass
from typing import Any

from ratchet.verifiers.verdict import CORES, Verdict, Verifier, check


@dataclass(frozen=True)
class Parallel:
    """Lets a slow, thread-safe function check several tasks at once."""

    verify: Verifier
    workers: int = CORES

    def __call__(self, reply: str, task: Any) -> Verdict:
        return check(self.verify, reply, task)
