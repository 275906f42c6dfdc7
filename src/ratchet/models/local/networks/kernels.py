"""onnxruntime's kernels: matrix products, each with its weights packed inside, and attention."""

from functools import cache
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from ratchet.sampler.tree import Floats

# Rewrites mlx's quantised weights, with no loss, as onnxruntime's 4-bit codes.

Bytes = NDArray[np.uint8]

MIDDLE = 8
"""What onnxruntime takes from each code."""
HALVES = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])
"""The sixteen 4-bit floats (E2M1), times two."""


class Codes(NamedTuple):
    """A weight is its group's offset, plus scale × (code − MIDDLE) summed over the planes.

    Codes of more than 4 bits take two planes, which lie side by side.
    """

    codes: Bytes  # (outputs, planes × groups, group size / 2), the low half of a byte first
    scales: NDArray[np.float32]  # (outputs, planes × groups)
    offsets: NDArray[np.float32]  # (outputs, groups)


def has_codes(module: Any) -> bool:
    return "scales" in module and module.mode in ("affine", "mxfp4", "nvfp4")


def codes_of(module: Any, outputs: slice) -> Codes:
    packed = np.asarray(module.weight[outputs]).view(np.uint8)
    scales = _scales(module.scales[outputs], module.mode)
    if module.mode != "affine":
        codes = (HALVES + 12).astype(np.uint8)[_unpack(packed, 4)]
        planes = _planes(codes, 5)
        scales = scales / np.float32(2)
        offsets = scales * np.float32(-12)
    else:
        offsets = np.asarray(module.biases[outputs].astype(mx.float32))
        as_it_is = module.bits == 4
        planes = [packed] if as_it_is else _planes(_unpack(packed, module.bits), module.bits)
    scaled = [scales * 16**place for place in range(len(planes))]
    return Codes(
        np.hstack(planes).reshape(len(packed), -1, module.group_size // 2),
        np.hstack(scaled),
        offsets + MIDDLE * np.sum(scaled, axis=0),
    )


def _scales(stored: mx.array, mode: str) -> NDArray[np.float32]:
    if mode == "mxfp4":  # an exponent alone (E8M0)
        return np.exp2(np.asarray(stored).astype(np.float32) - 127)
    if mode == "nvfp4":
        return np.asarray(mx.from_fp8(stored, mx.float32))
    return np.asarray(stored.astype(mx.float32))


def _unpack(packed: Bytes, bits: int) -> Bytes:
    """A row is a stream of bits, the lowest first, so every `bits` bytes hold eight codes."""
    words = np.zeros((packed.size // bits, 8), np.uint8)
    words[:, :bits] = packed.reshape(-1, bits)
    shifted = words.view("<u8") >> np.arange(0, 8 * bits, bits, dtype=np.uint64)
    codes: Bytes = shifted.astype(np.uint8) & (2**bits - 1)
    return codes.reshape(len(packed), -1)


def _planes(codes: Bytes, bits: int) -> list[Bytes]:
    digits = [(codes >> shift) & 15 for shift in range(0, bits, 4)]
    return [(digit[:, ::2] | digit[:, 1::2] << 4).astype(np.uint8) for digit in digits]


# The kernels themselves.

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
DENSE = """dense (float[rows, inputs] x) => (float[rows, outputs] y)
<float[{N}, {K}] weights = ["location": "memory"]> {{
    y = Gemm<transB=1>(x, weights)
}}"""
QUANTISED = """quantised (float[rows, inputs] x) => (float[rows, outputs] y) {{
    planes = Concat<axis=1>({copies})
    coded = com.microsoft.MatMulNBits<K={K}, N={N}, bits=4, block_size={size}>(
        planes, codes, scales
    )
    grouped = Reshape(x, groups)
    sums = ReduceSum<keepdims=0>(grouped, last)
    offset = MatMul(sums, offsets)
    y = Add(coded, offset)
}}"""
ATTENTION = """attention (
    float[heads, rows, group, dim] queries,
    float[slots, heads, dim] keys,
    float[slots, heads, value_dim] values,
    int64[seen] visible,
    float[rows, 1, seen] mask,
    float[heads, rows, group, extra] sinks
) => (float[heads, rows, group, value_dim] y)
<int64[1] last = {{-1}}, int64[2] flat = {{0, -1}}> {{
    seen_keys = Gather(keys, visible)
    seen_values = Gather(values, visible)
    k = Transpose<perm=[1, 0, 2]>(seen_keys)
    v = Transpose<perm=[1, 0, 2]>(seen_values)

    query_dim = Shape<start=3>(queries)
    by_head = Concat<axis=0>(flat, query_dim)
    outer = Shape<end=3>(queries)
    by_row = Concat<axis=0>(outer, last)

    q = Reshape(queries, by_head)
    products = com.microsoft.FusedMatMul<transB=1>(q, k)
    scores = Reshape(products, by_row)
    masked = Add(scores, mask)
    {softmax}
    as_products = Shape(products)
    flat_weights = Reshape(weights, as_products)
    mixed = MatMul(flat_weights, v)
    y = Reshape(mixed, by_row)
}}"""
SOFTMAX = "weights = Softmax(masked)"
SOFTMAX_WITH_SINKS = """all_scores = Concat<axis=-1>(masked, sinks)
    all_weights = Softmax(all_scores)
    first = Constant<value_ints=[0]>()
    weights = Slice(all_weights, first, last, last)"""


@cache
def attention(with_sinks: bool) -> Any:
    """A sink is one more score, with no value behind it."""
    graph = ATTENTION.format(softmax=SOFTMAX_WITH_SINKS if with_sinks else SOFTMAX)
    return _session(onnx.parser.parse_model(HEADER + graph), _options())


def dense(weights: Floats) -> Any:
    """The session copies the weights as it packs them."""
    outputs, inputs = weights.shape
    model = onnx.parser.parse_model(HEADER + DENSE.format(N=outputs, K=inputs))
    in_order = np.ascontiguousarray(weights)
    options, lent = _options(), onnxruntime.OrtValue.ortvalue_from_numpy(in_order)
    options.add_external_initializers(["weights"], [lent])
    return _session(model, options)


def quantised(weights: Codes) -> Any:
    """onnxruntime is fast only with whole zero points, so offsets get a product of their own."""
    outputs, blocks, half = weights.codes.shape
    groups, size = weights.offsets.shape[1], 2 * half
    copies = ", ".join(["x"] * (blocks // groups))
    graph = QUANTISED.format(copies=copies, K=blocks * size, N=outputs, size=size)
    model = onnx.parser.parse_model(HEADER + graph)
    constants: dict[str, Any] = {
        "codes": weights.codes,
        "scales": weights.scales,
        "offsets": weights.offsets.T,
        "groups": np.array([-1, groups, size]),
        "last": np.array([-1]),
    }
    for name, values in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return _session(model, _options())


def _session(model: onnx.ModelProto, options: Any) -> Any:
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    session._model_bytes = None  # a second copy of the weights, kept only to change providers
    return session


def _options() -> Any:
    """A model has hundreds of sessions, so none may have threads or spare memory of its own."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.enable_mem_pattern = False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options
