"""In numpy, the functions of mlx-lm's layers that are slow on a Linux CPU."""

from typing import Any

import mlx.core as mx
import numpy as np

from ratchet.models.local.networks.cores import blas_on_one_core, on_all_cores
from ratchet.models.local.networks.matrix import as_numpy
from ratchet.sampler.tree import Floats


@blas_on_one_core()
def attention(
    queries: mx.array, keys: mx.array, values: mx.array, scale: float, mask: Any, sinks: Any
) -> mx.array:
    """As `mx.fast.scaled_dot_product_attention`, in numpy."""
    rows, heads, length, dim = queries.shape
    _, kv_heads, count, _ = keys.shape
    grouped = as_numpy(queries * scale).reshape(rows, kv_heads, -1, dim)
    scores = (grouped @ as_numpy(keys).swapaxes(2, 3)).reshape(rows, heads, length, count)
    if isinstance(mask, str):  # "causal"
        mask = mx.tri(length, count, count - length, mx.bool_)
    if mask is not None and mask.dtype == mx.bool_:
        np.copyto(scores, np.finfo(np.float32).min, where=~np.asarray(mask))
    elif mask is not None:
        scores += as_numpy(mask)
    total = _exponentiate(scores, None if sinks is None else as_numpy(sinks)[:, None])
    mixed = scores.reshape(rows, kv_heads, -1, count) @ as_numpy(values)
    return mx.array(mixed.reshape(rows, heads, length, -1) / total)


def _exponentiate(scores: Floats, sinks: Floats | None) -> Floats:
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


def gated_delta(
    q: mx.array, k: mx.array, v: mx.array, g: mx.array, beta: mx.array, state: mx.array, mask: Any
) -> tuple[mx.array, mx.array]:
    """As mlx-lm's `gated_delta_ops`, a row at a time, so that its state stays in the CPU's cache.

    q, k, v, g and beta are (rows, positions, heads, …), and state is (rows, heads, v's dim, k's).
    """
    if mask is not None:
        raise ValueError("no row of a recurrent layer is padded")
    mx.eval(q, k, v, g, beta, state)
    rows, length, heads, _ = v.shape
    queries, keys = (np.repeat(as_numpy(x), heads // x.shape[2], axis=2) for x in (q, k))
    decay = as_numpy(g).reshape(rows, length, heads, 1, -1)
    values, rate, before = as_numpy(v), as_numpy(beta)[..., None], as_numpy(state)
    out, after = np.empty(values.shape, np.float32), np.empty(before.shape, np.float32)

    def one(row: int) -> None:
        memory = before[row]
        for t in range(length):
            memory = np.multiply(memory, decay[row, t], out=after[row])
            recalled = (memory @ keys[row, t, :, :, None])[..., 0]
            correction = (values[row, t] - recalled) * rate[row, t]
            memory += correction[:, :, None] * keys[row, t, :, None]
            out[row, t] = (memory @ queries[row, t, :, :, None])[..., 0]

    with blas_on_one_core():
        on_all_cores(one, range(rows))
    return mx.array(out), mx.array(after)
