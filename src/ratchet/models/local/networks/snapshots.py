"""The states of recurrent layers, which overwrite their past, so that each prefix needs its own."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import mlx.core as mx

from ratchet.sampler.tree import Node

SPARE_BYTES = 512 << 20
"""For the states of prefixes that have been continued, from which another branch may yet start."""


class Snapshots:
    def __init__(self, caches: Sequence[Any]) -> None:
        """`caches` are mlx-lm's own for the recurrent layers. They hold one pass's rows."""
        self.places = [(cache, index) for cache in caches for index in range(len(cache.cache))]
        self.row_bytes = 0
        self._states: WeakKeyDictionary[Node, list[mx.array | None]] = WeakKeyDictionary()
        self._spare: WeakKeyDictionary[Node, None] = WeakKeyDictionary()

    def held_bytes(self) -> int:
        return len(self._states) * self.row_bytes

    def can_resume(self, node: Node) -> bool:
        return not self.places or node in self._states

    def load(self, starts: Sequence[Node]) -> None:
        """Put the states before these positions in the caches. Prompts start with none."""
        parents = [node.parent for node in starts if node.parent and node.depth > 1]
        for place, (cache, index) in enumerate(self.places):
            states = [s for node in parents if (s := self._states[node][place]) is not None]
            cache[index] = mx.concatenate(states) if states else None
        if self.places:
            self._spare.update(dict.fromkeys(parents))

    def save(self, ends: Sequence[Node]) -> None:
        if not self.places:
            return
        batched = [cache[index] for cache, index in self.places]
        # `contiguous` makes a copy, where the slice alone would keep the whole batch alive.
        rows = [slice(row, row + 1) for row in range(len(ends))]
        states = [[None if x is None else mx.contiguous(x[row]) for x in batched] for row in rows]
        mx.eval(states)
        self._states.update(zip(ends, states, strict=True))
        self.row_bytes = sum(x.nbytes for x in states[0] if x is not None)
        for cache, index in self.places:
            cache[index] = None

    def trim(self) -> None:
        """Drop the spare states that take the fewest positions to compute again."""
        while len(self._spare) * self.row_bytes > SPARE_BYTES:
            cheapest = min(self._spare, key=lambda node: len(node.lineage(until=self.can_resume)))
            del self._spare[cheapest], self._states[cheapest]
