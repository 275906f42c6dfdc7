"""What mlx-lm's attention layers are given in place of their cache and their attention."""

from typing import Any, NamedTuple

import mlx.core as mx
from mlx_lm.models.base import create_causal_mask, scaled_dot_product_attention

from ratchet.models.local.networks import cpu, cpu_layers
from ratchet.models.local.networks.batch import Batch
from ratchet.models.local.networks.pools import NumpyPool, PagedPool, mask_of


class Causal(NamedTuple):
    """Stands for a mask."""

    window: int | None


class GatheringCache:
    """Gives each row a copy of its keys and values, for a layer that works on them itself."""

    batch: Batch

    def __init__(self, pool: NumpyPool | PagedPool, window: int | None) -> None:
        self.pool, self.window = pool, window

    @property
    def offset(self) -> mx.array:
        return mx.array(self.batch.offsets)  # a layer may add to it in place

    def make_mask(self, length: int, window_size: int | None = None, **_: Any) -> Any:
        return mask_of(self.batch, window_size or self.window)

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[Any, Any]:
        self.pool.write(self.batch, keys, values)
        return self.keys_and_values()

    def keys_and_values(self) -> tuple[Any, Any]:
        return self.pool.gather(self.batch)


class AlignedCache(GatheringCache):
    """For a layer that takes all rows of a pass to be at one position."""

    @property
    def offset(self) -> Any:
        return len(self.batch.paths[0]) - self.batch.length

    def make_mask(self, length: int, window_size: int | None = None, **_: Any) -> Any:
        return create_causal_mask(length, self.offset, window_size or self.window)


class PooledCache(GatheringCache):
    """Gives itself for keys and values, which `attention` then reads in the pool.

    A layer that does anything else with them, or with the mask, raises an error.
    """

    def make_mask(self, length: int, window_size: int | None = None, **_: Any) -> Any:
        return Causal(window_size or self.window)

    def keys_and_values(self) -> tuple[Any, Any]:
        return self, self


def attention(
    queries: mx.array,
    keys: Any,
    values: Any,
    cache: Any,
    scale: float,
    mask: Any,
    sinks: mx.array | None = None,
) -> Any:
    """It has the signature of mlx-lm's `scaled_dot_product_attention`."""
    if isinstance(keys, PooledCache):
        return keys.pool.attend(keys.batch, queries, scale, mask.window, sinks)
    if cpu.needs_help():
        return cpu_layers.attention(queries, keys, values, scale, mask, sinks)
    return scaled_dot_product_attention(queries, keys, values, cache, scale, mask, sinks)
