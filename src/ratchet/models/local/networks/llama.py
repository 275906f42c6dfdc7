"""The Llama and Qwen forward pass in numpy, over any set of tree positions at once.

Prompt and reply positions of all tasks are rows of one matrix, with no padding. Projections are
fused, and the last layer and the output head run only for the rows whose logits are wanted.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from ratchet.models.local.networks.kernels import Matrix, as_numpy, cores, dense_rows, on_all_cores
from ratchet.models.local.networks.pools import CpuPool, Indices, Slots, plan
from ratchet.sampler.tree import Floats, Node

ARCHITECTURES = {f"mlx_lm.models.{name}" for name in ("llama", "qwen2", "qwen3")}
FIXED_ROTATIONS = {"RoPE", "Llama3RoPE", "YarnRoPE"}
"""Rotary embeddings that depend on the position alone, not on the sequence's length."""
PASS_ROWS = 512
CORE_ROWS = 48
"""With fewer rows than this, a core would take longer to read all the weights than to use them."""


def fits(model: Any) -> bool:
    """Whether `NumpyLlama` can run this model."""
    return (
        type(model).__module__ in ARCHITECTURES
        and not getattr(model.args, "rope_traditional", False)
        and not any(getattr(layer, "use_sliding", False) for layer in model.layers)
        and type(model.layers[0].self_attn.rope).__name__ in FIXED_ROTATIONS
        and not any("global_scale" in module for module in model.modules())
    )


def _take(*modules: Any) -> Matrix:
    """Join linear layers into one matrix, and release their own weights."""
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


class _Layer:
    def __init__(self, layer: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.heads, self.kv_heads = attention.n_heads, attention.n_kv_heads
        self.scale, self.pool = attention.scale, CpuPool()
        self.attention_norm = _Norm(layer.input_layernorm)
        self.qkv = _take(attention.q_proj, attention.k_proj, attention.v_proj)
        self.qk_norms = [_Norm(attention[n]) for n in ("q_norm", "k_norm") if n in attention]
        self.out = _take(attention.o_proj)
        self.mlp_norm = _Norm(layer.post_attention_layernorm)
        self.gate_up, self.down = _take(mlp.gate_proj, mlp.up_proj), _take(mlp.down_proj)

    def project(self, h: Floats, cos: Floats, sin: Floats, qkv: Floats) -> None:
        """Fill `qkv` with queries, keys and values, ready for attention."""
        qkv[:] = self.qkv(self.attention_norm(h)).reshape(qkv.shape)
        qk = qkv[:, : self.heads + self.kv_heads]
        q, k = qk[:, : self.heads], qk[:, self.heads :]
        for norm, x in zip(self.qk_norms, (q, k), strict=False):
            x[:] = norm(x)
        turned = qk.reshape(*qk.shape[:2], 2, -1)[:, :, ::-1] * sin
        qk *= cos
        qk += turned.reshape(qk.shape)
        q *= self.scale

    def add_outputs(self, h: Floats, attended: Floats) -> None:
        """Add the attention's output, and then the MLP's, to the residual stream."""
        h += self.out(attended)
        h += self.down(_swiglu(*np.split(self.gate_up(self.mlp_norm(h)), 2, axis=1)))


class NumpyLlama:
    """A network that takes over the weights of one of mlx-lm's models."""

    cheap_rows = 12

    def __init__(self, model: Any) -> None:
        attention = model.layers[0].self_attn
        self.heads, self.kv_heads = attention.n_heads, attention.n_kv_heads
        self.rope, self.dim = attention.rope, len(attention.k_proj.weight) // self.kv_heads
        self.embedding = model.model.embed_tokens
        self.head = _take(model.lm_head) if "lm_head" in model else Matrix(self.embedding)
        self.norm = _Norm(model.model.norm)
        self.layers = list(map(_Layer, model.layers))
        mx.eval(self.rope.state, self.embedding.state)
        mx.clear_cache()
        self.slots = Slots()
        self.rotations = np.empty((0, self.dim), np.float32)
        self.positions = self.row_bytes = 0

    def held_bytes(self) -> int:
        return self.slots.used * sum(layer.pool.slot_bytes for layer in self.layers)

    def logits(self, nodes: Sequence[Node]) -> Iterator[Floats]:
        slots = self.slots.assign(nodes)
        self._extend_rotations(max((node.depth for node in nodes), default=0))
        rows, wanted = list(slots), set(nodes)
        found: dict[Node, Floats] = {}
        count = len(rows) // PASS_ROWS + 1
        for chunk in np.array_split(np.arange(len(rows)), count) if rows else ():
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
        for layer in self.layers:
            _by_rows(layer.project, h, cos, sin, qkv)
            q, keys, values = np.split(qkv, [heads, heads + kv_heads], axis=1)
            layer.pool.put(own, keys, values)
            if layer is self.layers[-1] and len(keep) < len(h):
                if not keep:
                    return h[:0]
                h, q, blocks = h[keep], q[keep], plan([paths[i] for i in keep])
            _by_rows(layer.add_outputs, h, layer.pool.mix(q, blocks))
        return self.head(self.norm(h))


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
