"""The slow path: a prefix at a time, each on its own copy of mlx-lm's cache.

It is for the few architectures that do more with their cache than `SharedCache` allows.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import mlx.core as mx
from mlx_lm.models.cache import make_prompt_cache

from ratchet.models.local.networks.matrix import as_numpy
from ratchet.sampler.tree import Floats, Node

RUN_LENGTH = 256
SNAPSHOT_BYTES = 1 << 30


class OwnCache:
    cheap_rows = 1

    def __init__(self, model: Any) -> None:
        self.model = model
        self.positions = self.row_bytes = 0
        self._sizes: WeakKeyDictionary[Node, int] = WeakKeyDictionary()

    def held_bytes(self) -> int:
        return 0  # snapshots are bounded here, since every ancestor of a living node has one

    def logits(self, nodes: Sequence[Node]) -> Iterator[Floats]:
        held = sum(self._sizes.values())
        for node in nodes:
            line = node.lineage(until=lambda n: n.state is not None)
            base = line[0].parent.state if line[0].parent else None
            cache = copy.deepcopy(base) if base else make_prompt_cache(self.model)
            for start in range(0, len(line), RUN_LENGTH):
                tokens = mx.array([[step.token for step in line[start : start + RUN_LENGTH]]])
                logits = self.model(tokens, cache=cache)[0, -1]
                mx.eval(logits, [layer.state for layer in cache])
            self.positions += len(line)
            node.state, self._sizes[node] = cache, sum(layer.nbytes for layer in cache)
            held += self._sizes[node]
            while held > SNAPSHOT_BYTES and (oldest := next(iter(self._sizes))) is not node:
                oldest.state = None
                held -= self._sizes.pop(oldest)
            yield as_numpy(logits).copy()
