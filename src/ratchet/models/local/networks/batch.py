"""Cuts new positions into passes for mlx-lm's modules, which take rows of one length."""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from functools import cached_property

import mlx.core as mx
import numpy as np

from ratchet.models.local.networks.attention import Block, plan
from ratchet.models.local.networks.slots import Indices, Slot
from ratchet.sampler.tree import Node

RUN_LENGTH = 256
PASS_POSITIONS = 512
PASS_KEYS = 1 << 17
PAGE = 16

Run = list[Node]
"""Positions that follow one another, with no branch among them."""


def passes(
    new: list[Node], wanted: Set[Node], most_rows: int, aligned: bool
) -> Iterator[list[Run]]:
    """`new` has parents first. A wanted position runs alone, so a prompt gives no other logits.

    If `aligned`, the runs of a pass start at one depth.
    """
    children = Counter(node.parent for node in new)
    run_of: dict[Node | None, tuple[int, Run]] = {}
    runs: list[tuple[int, Run]] = []
    for node in new:
        stage, run = run_of.get(node.parent, (-1, []))
        apart = children[node.parent] > 1 or node in wanted or node.parent in wanted
        if apart or not 0 < len(run) < RUN_LENGTH:
            stage, run = stage + 1, []
            runs.append((stage if children[node] else len(new), run))  # the leaves all go last
        run.append(node)
        run_of[node] = stage, run
    alike: dict[tuple[int, int, int], list[Run]] = {}
    for stage, run in runs:
        start = run[0].depth if aligned else min(run[0].depth, 2)  # the first has no past at all
        alike.setdefault((stage, len(run), start), []).append(run)
    for (_, length, _), group in sorted(alike.items()):
        deepest = max(run[-1].depth for run in group)
        rows = max(1, min(most_rows, PASS_POSITIONS // length, PASS_KEYS // deepest))
        yield from (group[start : start + rows] for start in range(0, len(group), rows))


class Batch:
    """Where the rows of one pass find their keys. What layers have in common is worked out once."""

    def __init__(self, runs: list[Run], slots: Mapping[Node, Slot]) -> None:
        self.length = len(runs[0])
        self.paths = [slots[run[-1]].path for run in runs]
        self.own: Indices = np.concatenate([path[-self.length :] for path in self.paths])
        self.offsets = mx.array(np.array([run[0].depth - 1 for run in runs], np.int32))
        self._blocks: dict[int | None, list[Block]] = {}
        self._pages: dict[int | None, tuple[mx.array, mx.array]] = {}

    @cached_property
    def visible(self) -> Indices:
        """(rows, keys): each row's slots, padded on the left."""
        longest = max(map(len, self.paths))
        return np.stack([np.pad(path, (longest - len(path), 0), "edge") for path in self.paths])

    def blocks(self, window: int | None) -> list[Block]:
        if window not in self._blocks:
            short = range(self.length - 1, -1, -1)
            paths = [path[: len(path) - by] for path in self.paths for by in short]
            self._blocks[window] = plan(paths, window)
        return self._blocks[window]

    def pages(self, window: int | None) -> tuple[mx.array, mx.array]:
        """Each row's pages, and which of their slots it sees: (rows, pages, PAGE)."""
        if window not in self._pages:
            seen = [path[-window:] if window else path for path in self.paths]
            places = [np.cumsum(np.diff(s // PAGE, prepend=-1) != 0) - 1 for s in seen]
            pages = np.zeros((len(seen), 1 + max(place[-1] for place in places)), np.uint32)
            mask = np.zeros((*pages.shape, PAGE), bool)
            for row, (slots, place) in enumerate(zip(seen, places, strict=True)):
                pages[row, place] = slots // PAGE
                mask[row, place, slots % PAGE] = True
            self._pages[window] = mx.array(pages), mx.array(mask)
        return self._pages[window]
