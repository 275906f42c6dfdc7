"""Drives mlx-lm's own modules over the tree, in batches, with each prefix's keys held once."""

from collections.abc import Iterator, Sequence
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache, CacheList, KVCache, RotatingKVCache, make_prompt_cache

from ratchet.models.local.networks import cpu
from ratchet.models.local.networks.batch import PAGE, Batch, Run, passes
from ratchet.models.local.networks.layer_cache import AlignedCache, GatheringCache, PooledCache
from ratchet.models.local.networks.matrix import as_numpy
from ratchet.models.local.networks.pools import NumpyPool, PagedPool
from ratchet.models.local.networks.slots import Slots
from ratchet.models.local.networks.snapshots import Snapshots
from ratchet.sampler.tree import Floats, Node

PASS_STATE_BYTES = 1 << 30
IDLE_BYTES = 512 << 20
"""mlx keeps freed buffers for arrays of the same size, which a growing batch never asks for."""


class SharedCache:
    cheap_rows = 8

    def __init__(self, model: Any, kind: type[GatheringCache] = PooledCache) -> None:
        self.model, self.kind = model, kind
        self.in_numpy = cpu.needs_help()
        self.attending: list[GatheringCache] = []
        self.recurrent: list[Any] = []
        self.caches = [self._stand_in(cache) for cache in make_prompt_cache(model)]
        self.snapshots = Snapshots(self.recurrent)
        self.slots = Slots(PAGE if kind is PooledCache and not self.in_numpy else 1)
        self.positions = 0

    def _stand_in(self, cache: Any) -> Any:
        if type(cache) is CacheList:
            return CacheList(*map(self._stand_in, cache.caches))
        if type(cache) is ArraysCache:
            self.recurrent.append(cache)
            return cache
        keeps_first_positions = getattr(cache, "keep", 0)
        if type(cache) not in (KVCache, RotatingKVCache) or keeps_first_positions:
            raise TypeError(f"a {type(cache).__name__} cannot be shared")
        pool = NumpyPool() if self.in_numpy else PagedPool()
        self.attending.append(self.kind(pool, getattr(cache, "max_size", None)))
        return self.attending[-1]

    @property
    def row_bytes(self) -> int:
        return self.snapshots.row_bytes

    def held_bytes(self) -> int:
        slot_bytes = sum(cache.pool.slot_bytes for cache in self.attending)
        return self.slots.used * slot_bytes + self.snapshots.held_bytes()

    def logits(self, nodes: Sequence[Node]) -> Iterator[Floats]:
        slots = self.slots.assign(nodes, self.snapshots.can_resume)
        wanted = set(nodes)
        found: dict[Node, Floats] = {}
        most_rows = PASS_STATE_BYTES // max(1, self.row_bytes)
        for runs in passes(list(slots), wanted, most_rows, self.kind is AlignedCache):
            ends = [run[-1] for run in runs]
            logits = self._forward(runs, Batch(runs, slots), not wanted.isdisjoint(ends))
            found.update((end, logits[row].copy()) for row, end in enumerate(ends) if end in wanted)
            for run in runs:
                for node in run:
                    node.state = slots[node]
            if mx.get_cache_memory() > IDLE_BYTES:
                mx.clear_cache()
        self.snapshots.trim()
        self.positions += len(slots)
        return (found[node] for node in nodes)

    def _forward(self, runs: list[Run], batch: Batch, with_logits: bool) -> Floats:
        for cache in self.attending:
            cache.batch = batch
        self.snapshots.load([run[0] for run in runs])
        tokens = mx.array([[node.token for node in run] for run in runs])
        last = mx.zeros(0)
        try:
            with cpu.head_skipped(self.model, not with_logits):
                logits = self.model(tokens, cache=self.caches)
            last = logits[:, -1].astype(mx.float32) if with_logits else last
        finally:  # after Ctrl-C too, since no other thread could evaluate what this one left lazy
            mx.eval(last, [cache.pool.arrays for cache in self.attending])
        self.snapshots.save([run[-1] for run in runs])
        return as_numpy(last)
