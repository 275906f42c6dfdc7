"""Attention over a tree of prefixes, in numpy.

Rows that share most of their prefix form a block. A block reads the union of its rows' keys once,
and a mask hides from each row the keys that are not its ancestors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ratchet.models.networks.cores import blas_on_one_core, on_all_cores
from ratchet.models.networks.slots import Indices
from ratchet.models.tree import Floats

BLOCK_ROWS = 64
READ_COST = 3.0
"""Reading a key into a block, in units of one row attending to one key."""
BLOCK_COST = 150.0
"""The numpy calls of one block, in the same units."""


class Block(NamedTuple):
    rows: Indices
    keys: Indices
    mask: Floats | None  # (rows, 1, keys): 0 or -inf


def plan(paths: Sequence[Indices], window: int | None = None) -> list[Block]:
    """Group rows, given the slots that each attends to. A row joins a block if that is cheaper."""
    groups: list[list[tuple[int, int]]] = []  # row, and how much it shares with the row before
    previous, keys = np.empty(0, np.intp), 0
    for row in sorted(range(len(paths)), key=lambda i: paths[i].tobytes()):
        path = paths[row]
        length = min(len(path), len(previous))
        shared = int(np.count_nonzero(path[:length] == previous[:length]))
        rows, new = len(groups[-1]) if groups else BLOCK_ROWS, len(path) - shared
        joined = new * (READ_COST + rows) + keys + new
        if rows < BLOCK_ROWS and joined < BLOCK_COST + len(path) * (READ_COST + 1):
            groups[-1].append((row, shared))
            keys += new
        else:
            groups.append([(row, 0)])
            keys = len(path)
        previous = path
    return [_block(group, paths, window) for group in groups]


def _block(group: list[tuple[int, int]], paths: Sequence[Indices], window: int | None) -> Block:
    rows = np.array([row for row, _ in group])
    keys = np.concatenate([paths[row][shared:] for row, shared in group])
    last = slice(-window if window else None, None)
    if len(group) == 1:
        return Block(rows, keys[last], None)
    mask = np.full((len(group), 1, len(keys)), -np.inf, np.float32)
    columns, used = np.empty(0, np.intp), 0
    for place, (row, shared) in enumerate(group):
        new = len(paths[row]) - shared
        columns = np.concatenate([columns[:shared], np.arange(used, used + new)])
        mask[place, 0, columns[last]] = 0
        used += new
    seen = mask.max(axis=(0, 1)) == 0
    return Block(rows, keys[seen], mask.compress(seen, axis=-1))


class Pool:
    """One layer's keys and values, each (slots, kv heads, dim)."""

    def __init__(self) -> None:
        self.arrays: list[Floats] = []

    @property
    def slot_bytes(self) -> int:
        return sum(array[0].nbytes for array in self.arrays)

    def write(self, slots: Indices, keys: Floats, values: Floats) -> None:
        needed = int(slots.max()) + 1
        if not self.arrays or len(self.arrays[0]) < needed:
            # Pages that are never written take no memory.
            larger = [np.empty((3 * needed, *new.shape[1:]), np.float32) for new in (keys, values)]
            for array, old in zip(larger, self.arrays, strict=False):
                array[: len(old)] = old
            self.arrays = larger
        self.arrays[0][slots], self.arrays[1][slots] = keys, values

    def attend(
        self, queries: Floats, blocks: Sequence[Block], sinks: Floats | None = None
    ) -> Floats:
        """queries: (rows, heads, dim), scaled. It gives (rows, heads × the values' dim)."""
        all_keys, all_values = self.arrays
        _, kv_heads, value_dim = all_values.shape
        count, heads, dim = queries.shape
        by_head = queries.reshape(count, kv_heads, -1, dim).transpose(1, 0, 2, 3)
        out = np.empty((kv_heads, count, heads // kv_heads, value_dim), np.float32)

        def one(block: Block) -> None:
            rows, keys, mask = block
            q = by_head[:, rows].reshape(kv_heads, -1, dim)
            scores = q @ all_keys.take(keys, axis=0).transpose(1, 2, 0)
            by_row = scores.reshape(kv_heads, len(rows), -1, len(keys))
            if mask is not None:
                by_row += mask
            total = exponentiate(by_row, None if sinks is None else sinks.reshape(kv_heads, 1, -1))
            mixed = scores @ all_values.take(keys, axis=0).transpose(1, 0, 2)
            out[:, rows] = mixed.reshape(kv_heads, len(rows), -1, value_dim) / total

        with blas_on_one_core():
            on_all_cores(one, blocks)
        return out.transpose(1, 0, 2, 3).reshape(count, -1)


def exponentiate(scores: Floats, sinks: Floats | None) -> Floats:
    """Turns scores into softmax's numerators in place, and gives its denominators.

    A sink is one more score, with no value behind it.
    """
    top = scores.max(axis=-1, keepdims=True)
    if sinks is not None:
        top = np.maximum(top, sinks[..., None])
    scores -= top
    # Denormal weights would make the next product many times slower.
    np.exp(np.maximum(scores, -60, out=scores), out=scores)
    total: Floats = scores.sum(axis=-1, keepdims=True)
    return total if sinks is None else total + np.exp(sinks[..., None] - top)
