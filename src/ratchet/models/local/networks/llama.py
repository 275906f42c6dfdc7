"""The Llama and Qwen forward pass in numpy, over any set of tree positions at once.

Prompt and reply positions of all tasks are rows of one matrix, with no padding. Projections are
fused, and the last layer and the output head run only for the rows whose logits are wanted.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from ratchet.models.local.networks.attention import Pool, plan
from ratchet.models.local.networks.cores import cores, on_all_cores
from ratchet.models.local.networks.matrix import Matrix, as_numpy, dense_rows
from ratchet.models.local.networks.slots import Indices, Slots
from ratchet.sampler.tree import Floats, Node

ARCHITECTURES = {f"mlx_lm.models.{name}" for name in ("llama", "qwen2", "qwen3")}
FIXED_ROTATIONS = {"RoPE", "Llama3RoPE", "YarnRoPE"}
"""Rotary embeddings that depend on the position alone, not on the sequence's length."""
PASS_ROWS = 512
CORE_ROWS = 48
"""With fewer rows than this, a core would take longer to read all the weights than to use them."""


def fits(model: Any) -> bool:
    return (
        type(model).__module__ in ARCHITECTURES
        and not getattr(model.args, "rope_traditional", False)
        and not any(getattr(layer, "use_sliding", False) for layer in model.layers)
        and type(model.layers[0].self_attn.rope).__name__ in FIXED_ROTATIONS
        and not any("global_scale" in module for module in model.modules())
    )


def _take(*modules: Any) -> Matrix:
    """The modules' own weights are released."""
    matrix = Matrix(*modules)
    for module in modules:
        module.clear()
    return matrix


class _Norm:
    def __init__(self, module: Any) -> None:
        self.weight, self.eps = as_numpy(module.weight), module.eps

    def __call__(self, x: Floats) -> Floats:
        mean_square = np.einsum("...i,...i->...", x, x)[..., None] / x.shape[-1]
        y: Floats = x / np.sqrt(mean_square + self.eps)
        y *= self.weight
        return y


class _Layer(NamedTuple):
    attention_norm: _Norm
    qkv: Matrix
    qk_norms: tuple[_Norm, _Norm] | None
    out: Matrix
    mlp_norm: _Norm
    gate_up: Matrix
    down: Matrix


def _layer(layer: Any) -> _Layer:
    attention, mlp = layer.self_attn, layer.mlp
    return _Layer(
        _Norm(layer.input_layernorm),
        _take(attention.q_proj, attention.k_proj, attention.v_proj),
        (_Norm(attention.q_norm), _Norm(attention.k_norm)) if "q_norm" in attention else None,
        _take(attention.o_proj),
        _Norm(layer.post_attention_layernorm),
        _take(mlp.gate_proj, mlp.up_proj),
        _take(mlp.down_proj),
    )


class NumpyLlama:
    cheap_rows = 12

    def __init__(self, model: Any) -> None:
        attention = model.layers[0].self_attn
        self.heads, self.kv_heads = attention.n_heads, attention.n_kv_heads
        self.scale, self.rope = attention.scale, attention.rope
        self.dim = len(attention.k_proj.weight) // self.kv_heads
        self.embedding = model.model.embed_tokens
        self.head = _take(model.lm_head) if "lm_head" in model else Matrix(self.embedding)
        self.norm = _Norm(model.model.norm)
        self.layers = [_layer(layer) for layer in model.layers]
        mx.eval(self.rope.state, self.embedding.state)
        mx.clear_cache()
        self.slots = Slots()
        self.pools = [Pool() for _ in self.layers]
        self.rotations = np.empty((0, self.dim), np.float32)
        self.positions = self.row_bytes = 0

    def held_bytes(self) -> int:
        return self.slots.used * sum(pool.slot_bytes for pool in self.pools)

    def logits(self, nodes: Sequence[Node]) -> Iterator[Floats]:
        slots = self.slots.assign(nodes)
        self._extend_rotations(max((node.depth for node in nodes), default=0))
        rows, wanted = list(slots), set(nodes)
        found: dict[Node, Floats] = {}
        for chunk in (
            np.array_split(np.arange(len(rows)), len(rows) // PASS_ROWS + 1) if rows else ()
        ):
            part = [rows[i] for i in chunk]
            keep = [i for i, node in enumerate(part) if node in wanted]
            tokens, paths = [node.token for node in part], [slots[node].path for node in part]
            logits = self._forward(tokens, paths, keep)
            found.update((part[i], row.copy()) for i, row in zip(keep, logits, strict=True))
            for node in part:
                node.state = slots[node]
        self.positions += len(rows)
        return (found[node] for node in nodes)

    def _extend_rotations(self, depth: int) -> None:
        if len(self.rotations) < depth:
            # Rotating (1…1, 0…0) with the model's own module gives (cos, sin), however it scales.
            unit = np.zeros((1, 1, 2 * depth, self.dim), np.float32)
            unit[..., : self.dim // 2] = 1
            self.rotations = as_numpy(self.rope(mx.array(unit)))[0, 0]

    def _forward(self, tokens: list[int], paths: list[Indices], keep: list[int]) -> Floats:
        heads, kv_heads = self.heads, self.kv_heads
        own = np.array([path[-1] for path in paths])
        cos, sin = np.split(self.rotations[[len(path) - 1 for path in paths], None], 2, axis=-1)
        cos, sin = np.concatenate([cos, cos], -1), np.stack([-sin, sin], -2)
        blocks = plan(paths)
        h = np.array(dense_rows(self.embedding, mx.array(tokens)))  # (rows, width)
        qkv = np.empty((len(h), heads + 2 * kv_heads, self.dim), np.float32)
        for layer, pool in zip(self.layers, self.pools, strict=True):
            _by_rows(partial(self._project, layer), h, cos, sin, qkv)
            q, keys, values = np.split(qkv, [heads, heads + kv_heads], axis=1)
            pool.write(own, keys, values)
            if layer is self.layers[-1] and len(keep) < len(h):
                if not keep:
                    return h[:0]
                h, q, blocks = h[keep], q[keep], plan([paths[i] for i in keep])
            _by_rows(partial(_add_outputs, layer), h, pool.attend(q, blocks))
        return self.head(self.norm(h))

    def _project(self, layer: _Layer, h: Floats, cos: Floats, sin: Floats, qkv: Floats) -> None:
        """Fill `qkv` with queries, keys and values, ready for attention."""
        heads, rows = self.heads, len(h)
        qkv[:] = layer.qkv(layer.attention_norm(h)).reshape(qkv.shape)
        qk = qkv[:, : heads + self.kv_heads]
        if layer.qk_norms:
            qk[:, :heads] = layer.qk_norms[0](qk[:, :heads])
            qk[:, heads:] = layer.qk_norms[1](qk[:, heads:])
        turned = qk.reshape(rows, -1, 2, self.dim // 2)[:, :, ::-1] * sin
        qk *= cos
        qk += turned.reshape(qk.shape)
        qk[:, :heads] *= self.scale


def _add_outputs(layer: _Layer, h: Floats, attended: Floats) -> None:
    h += layer.out(attended)
    gate_up = layer.gate_up(layer.mlp_norm(h))
    h += layer.down(_swiglu(*np.split(gate_up, 2, axis=1)))


def _by_rows(work: Callable[..., None], *arrays: Floats) -> None:
    """Give each core its own rows where there are enough, so that no core waits on numpy."""
    shares = cores() if len(arrays[0]) >= CORE_ROWS * cores() else 1
    parts = zip(*(np.array_split(array, shares) for array in arrays), strict=True)
    on_all_cores(lambda part: work(*part), list(parts))


def _swiglu(gate: Floats, up: Floats) -> Floats:
    out = np.negative(gate)
    with np.errstate(over="ignore"):  # a very negative gate gives x / inf = 0, which is right
        np.exp(out, out=out)
    out += 1
    np.divide(gate, out, out=out)
    out *= up
    return out
