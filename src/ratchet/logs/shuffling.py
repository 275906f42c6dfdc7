"""Shuffled orders of one task's samples, weighted so that best-of-N's solve rate is exact.

Orders fall in two classes, by whether an accepted reply comes within the budget of calls. The
chance of each class is pass@k's closed form, and each is given its share of the orders. In a
log so large that tasks get one order each, they share out the classes among them instead.
"""

import random
from bisect import bisect_left
from collections.abc import Sequence

from ratchet.logs.labelling import Logged

Order = list[Logged]


class Shuffler:
    def __init__(self, calls: int, seed: int) -> None:
        self.calls, self.seed = calls, seed
        self._owed = random.Random(seed).random()

    def orders(
        self, task: str, samples: Sequence[Logged], count: int
    ) -> tuple[list[Order], list[float]]:
        """About `count` orders of a task's samples, and their weights, which sum to 1."""
        stream = random.Random(f"{self.seed}/{task}")
        accepted = [s for s in samples if s.answer is not None and s.verdict]
        others = [s for s in samples if s.answer is not None and not s.verdict]
        if not accepted or len(others) < self.calls:  # every order is of one class
            return [stream.sample(samples, len(samples)) for _ in range(count)], [1 / count] * count

        found_by = _found_by(len(accepted), len(others))
        in_time = found_by[self.calls - 1]
        classes = [(0.0, in_time, 0, self.calls - 1), (in_time, 1.0, self.calls, len(others))]
        if count == 1:
            classes = [classes[0 if self._is_due(in_time) else 1]]
        unanswered = [sample for sample in samples if sample.answer is None]
        orders, weights = [], []
        for low, high, fewest, most in classes:
            share = max(1, round(count * (high - low)))
            for slot in range(share):
                luck = low + (high - low) * (slot + stream.random()) / share
                misses = bisect_left(found_by, luck, fewest, most)
                order = _with_misses(misses, accepted, others, stream)
                orders.append(_scattered(unanswered, order, stream))
                weights.append(1.0 if count == 1 else (high - low) / share)
        return orders, weights

    def _is_due(self, chance: float) -> bool:
        """True with this chance. The trues so far stay within one of the sum of the chances."""
        due, self._owed = divmod(self._owed + chance, 1)
        return bool(due)


def _found_by(accepted: int, others: int) -> list[float]:
    """The chance that an accepted reply has come after 0, 1, 2… misses at most."""
    chances, missed = [], 1.0
    for misses in range(others + 1):
        missed *= (others - misses) / (accepted + others - misses)
        chances.append(1 - missed)
    return chances


def _with_misses(misses: int, accepted: Order, others: Order, stream: random.Random) -> Order:
    """A random order whose first accepted reply comes after exactly this many others."""
    wrong = stream.sample(others, len(others))
    first, *right = stream.sample(accepted, len(accepted))
    return [*wrong[:misses], first, *_scattered(right, wrong[misses:], stream)]


def _scattered(extra: Order, order: Order, stream: random.Random) -> Order:
    """`extra` at random places in `order`, which keeps its own sequence."""
    size = len(order) + len(extra)
    placed = dict(zip(stream.sample(range(size), len(extra)), extra, strict=True))
    rest = iter(order)
    return [placed.get(place) or next(rest) for place in range(size)] if extra else order
