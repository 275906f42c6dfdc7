"""Gives each computed position a slot in a pool of keys and values."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ratchet.sampler.tree import Node

Indices = NDArray[np.intp]


class _Line:
    """The slots along one branch. Its positions share it, or a long prompt would take n² room."""

    __slots__ = ("length", "slots")

    def __init__(self, start: Indices) -> None:
        self.length = len(start)
        self.slots = np.empty(self.length + self.length // 4 + 8, np.intp)
        self.slots[: self.length] = start


class Slot:
    """A node's state. It is freed with the node."""

    __slots__ = ("free", "line", "path")

    def __init__(self, before: "Slot | None", own: int, free: Callable[[int], None]) -> None:
        line = before.line if before else _Line(np.empty(0, np.intp))
        if before and not len(before.path) == line.length < len(line.slots):
            line = _Line(before.path)
        line.slots[line.length] = own
        line.length += 1
        self.line: _Line = line
        self.free = free
        self.path: Indices = line.slots[: line.length]
        """The slots of its whole prefix, its own last."""

    def __del__(self) -> None:
        self.free(int(self.path[-1]))


class Slots:
    """Slots come in pages. A position follows its parent on one, or else starts another.

    So a path is a list of pages, each read from its first slot on.
    """

    def __init__(self, page: int = 1) -> None:
        self.page, self.size = page, 0
        self._taken: set[int] = set()
        self._free_pages: list[int] = []
        self._freed: list[int] = []  # a node may die at any moment, on any thread

    @property
    def used(self) -> int:
        self._collect()
        return self.size - self.page * len(self._free_pages)

    def assign(
        self, nodes: Sequence[Node], can_resume: Callable[[Node], bool] = lambda _: True
    ) -> dict[Node, Slot]:
        """A slot for each node and for each ancestor that must be computed, parents first.

        The caller makes a slot its node's state only once it is filled, so that an interrupted
        pass leaves no node pointing at garbage.
        """
        self._collect()
        slots: dict[Node, Slot] = {}

        def is_ready(node: Node) -> bool:
            return node in slots or (node.state is not None and can_resume(node))

        for node in nodes:
            for step in node.lineage(until=is_ready):
                if step not in slots:
                    before = slots.get(step.parent, step.parent.state) if step.parent else None
                    slots[step] = step.state or Slot(before, self._take(before), self._freed.append)
        return dict(sorted(slots.items(), key=lambda item: item[0].depth))

    def _take(self, before: Slot | None) -> int:
        slot = int(before.path[-1]) + 1 if before else 0
        if slot % self.page == 0 or slot in self._taken:
            if not self._free_pages:
                self._free_pages.append(self.size)
                self.size += self.page
            slot = self._free_pages.pop()
        self._taken.add(slot)
        return slot

    def _collect(self) -> None:
        while self._freed:
            slot = self._freed.pop()
            self._taken.remove(slot)
            first = slot - slot % self.page
            if self._taken.isdisjoint(range(first, first + self.page)):
                self._free_pages.append(first)
