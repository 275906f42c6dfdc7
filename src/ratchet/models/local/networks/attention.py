"""Attention over a tree of prefixes, on a CPU.

Rows that share most of their prefix form a block. A block reads the union of its rows' keys once,
and a mask hides from each row the keys that are not its ancestors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ratchet.models.local.networks.cores import on_all_cores
from ratchet.models.local.networks.slots import Indices
from ratchet.sampler.tree import Floats

BLOCK_ROWS = 64
READ_COST = 3.0
"""Reading a key into a block, in units of one row attending to one key."""
BLOCK_COST = 80.0
"""Calling the kernel for one block, in the same units."""


class Block(NamedTuple):
    rows: Indices
    keys: Indices
    mask: Floats  # (rows, 1, keys): 0 or -inf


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
        return Block(rows, keys[last], np.zeros((1, 1, len(keys[last])), np.float32))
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
        from ratchet.models.local.networks import kernels  # only Linux has onnxruntime installed

        session = kernels.attention(sinks is not None)
        keys, values = self.arrays
        _, kv_heads, value_dim = values.shape
        count, heads, dim = queries.shape
        group = heads // kv_heads
        by_head = queries.reshape(count, kv_heads, group, dim).swapaxes(0, 1).copy()
        extra = np.empty(0, np.float32) if sinks is None else sinks
        extra = extra.reshape(kv_heads, 1, group, -1)
        out = np.empty((kv_heads, count, group, value_dim), np.float32)

        def one(block: Block) -> None:
            given = {
                "queries": by_head.take(block.rows, axis=1),
                "keys": keys,
                "values": values,
                "visible": block.keys,
                "mask": block.mask,
                "sinks": extra.repeat(len(block.rows), axis=1),
            }
            (out[:, block.rows],) = session.run(["y"], given)

        on_all_cores(one, blocks)
        return out.swapaxes(0, 1).reshape(count, -1)
