"""The passes of mlx-lm's modules, and the pools of keys and values that they fill."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from functools import cached_property

import mlx.core as mx
import numpy as np
from mlx_lm.models.base import create_causal_mask

from ratchet.models.local.networks.attention import Block, Pool, plan
from ratchet.models.local.networks.matrix import as_numpy
from ratchet.models.local.networks.slots import Indices, Slot
from ratchet.sampler.tree import Floats, Node

# Cuts new positions into passes for mlx-lm's modules, which take rows of one length.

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


# One layer's keys and values for mlx-lm's modules: in mlx on a GPU, and in numpy on a CPU.
#
# Arrays come and go in mlx-lm's layout, (rows, heads, positions, dim).

GROWTH = 1.25
MOST_PRODUCTS = 65_535
"""In one `gather_mm`, which has one for each row, key head and page. It is CUDA's grid limit."""


def mask_of(batch: Batch, window: int | None) -> mx.array:
    """For the keys that `gather` gives."""
    past = batch.visible.shape[1] - batch.length
    mask: mx.array = create_causal_mask(batch.length, past, window, None, past - batch.offsets)
    return mask


def can_page(dtype: mx.Dtype) -> bool:
    """On a CPU, mlx's `gather_mm` takes only float32."""
    return mx.default_device() == mx.gpu or dtype == mx.float32


class PagedPool:
    """A step reads keys and values where they lie, a page at a time.

    Keys are held in float32, since `gather_mm` gives scores in the dtype of its inputs. In
    bfloat16, a score near 3,000 is rounded to a multiple of 16.
    """

    def __init__(self) -> None:
        self.arrays: list[mx.array] = []  # keys and values: (kv heads, slots, dim)

    @property
    def slot_bytes(self) -> int:
        return sum(array.nbytes // array.shape[1] for array in self.arrays)

    def write(self, batch: Batch, keys: mx.array, values: mx.array) -> None:
        new = [x.swapaxes(0, 1).flatten(1, 2) for x in (keys.astype(mx.float32), values)]
        arrays = self.arrays or [mx.zeros((len(x), 0, x.shape[2]), x.dtype) for x in new]
        needed, size = int(batch.own.max()) + 1, arrays[0].shape[1]
        if size < needed:
            more = PAGE * math.ceil(GROWTH * needed / PAGE) - size
            arrays = [mx.pad(array, [(0, 0), (0, more), (0, 0)]) for array in arrays]
        for array, x in zip(arrays, new, strict=True):
            array[:, mx.array(batch.own)] = x
        self.arrays = arrays

    def gather(self, batch: Batch) -> tuple[mx.array, mx.array]:
        """A copy for each row."""
        keys, values = (array[:, mx.array(batch.visible)].swapaxes(0, 1) for array in self.arrays)
        return keys.astype(values.dtype), values

    def attend(
        self, batch: Batch, q: mx.array, scale: float, window: int | None, sinks: mx.array | None
    ) -> mx.array:
        if batch.length == 1 and can_page(q.dtype):
            pages, mask = batch.pages(window)
            if rows := MOST_PRODUCTS // (len(self.arrays[0]) * pages.shape[1]):
                parts = (slice(start, start + rows) for start in range(0, len(q), rows))
                mixed = [
                    self._attend_by_pages(q[p], scale, pages[p], mask[p], sinks) for p in parts
                ]
                return mx.concatenate(mixed)
        # One copy serves all the positions of a prompt.
        return mx.fast.scaled_dot_product_attention(
            q, *self.gather(batch), scale=scale, mask=mask_of(batch, window), sinks=sinks
        )

    def _attend_by_pages(
        self, q: mx.array, scale: float, pages: mx.array, mask: mx.array, sinks: mx.array | None
    ) -> mx.array:
        rows, heads, _, dim = q.shape
        kv_heads, slots, _ = self.arrays[0].shape
        keys, values = (array.reshape(-1, PAGE, array.shape[-1]) for array in self.arrays)
        # (rows, kv heads, pages): the page of keys that each product takes
        which = pages[:, None] + mx.arange(kv_heads, dtype=mx.uint32)[:, None] * (slots // PAGE)
        q = q.astype(mx.float32).reshape(rows, kv_heads, 1, -1, dim)
        scores = mx.gather_mm(q, keys.swapaxes(1, 2), rhs_indices=which) * scale
        scores = mx.where(mask[:, None, :, None], scores, -math.inf)  # (…, pages, group, PAGE)
        weights = _softmax(scores.swapaxes(2, 3).reshape(rows, heads, -1), sinks)
        weights = weights.reshape(rows, kv_heads, heads // kv_heads, -1, PAGE).swapaxes(2, 3)
        by_page = mx.gather_mm(weights.astype(values.dtype), values, rhs_indices=which)
        return (
            by_page.astype(mx.float32).sum(axis=2).astype(values.dtype).reshape(rows, heads, 1, -1)
        )


def _softmax(scores: mx.array, sinks: mx.array | None) -> mx.array:
    """scores: (rows, heads, keys). A sink is one more score, with no value behind it."""
    if sinks is None:
        return mx.softmax(scores, axis=-1)
    extra = mx.broadcast_to(sinks[:, None].astype(scores.dtype), (*scores.shape[:2], 1))
    return mx.softmax(mx.concatenate([scores, extra], axis=-1), axis=-1)[..., :-1]


class NumpyPool:
    """Rows that share a prefix read its keys once."""

    arrays = ()  # nothing is left for mlx to evaluate

    def __init__(self) -> None:
        self.pool = Pool()

    @property
    def slot_bytes(self) -> int:
        return self.pool.slot_bytes

    def write(self, batch: Batch, keys: mx.array, values: mx.array) -> None:
        mx.eval(keys, values)
        self.pool.write(batch.own, _by_position(keys), _by_position(values))

    def gather(self, batch: Batch) -> tuple[mx.array, mx.array]:
        """A copy for each row."""
        keys, values = (mx.array(array[batch.visible]).swapaxes(1, 2) for array in self.pool.arrays)
        return keys, values

    def attend(
        self, batch: Batch, q: mx.array, scale: float, window: int | None, sinks: mx.array | None
    ) -> mx.array:
        rows, heads, length, _ = q.shape
        extra = None if sinks is None else as_numpy(sinks)
        mixed = self.pool.attend(_by_position(q) * scale, batch.blocks(window), extra)
        return mx.array(mixed).reshape(rows, length, heads, -1).swapaxes(1, 2)


def _by_position(x: mx.array) -> Floats:
    """(rows × positions, heads, dim)"""
    rows, heads, length, dim = x.shape
    return np.swapaxes(as_numpy(x), 1, 2).reshape(rows * length, heads, dim)
