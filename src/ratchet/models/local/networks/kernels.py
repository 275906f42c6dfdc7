"""Matrix products and attention on a CPU, by onnxruntime's kernels, in float32 and on all cores.

numpy's BLAS packs the weights again for every product, which is most of the time of a small batch.
onnxruntime packs them once, and has a kernel for quantised ones.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import RLock, local
from typing import Any, TypeVar

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from ratchet.sampler.tree import Floats

T = TypeVar("T")
LEAST_WEIGHTS, MOST_WEIGHTS = 1 << 18, 1 << 23
"""The weights in one strip of a matrix. The most bounds the memory that loading takes."""


def as_numpy(array: mx.array) -> Floats:
    """Convert to float32, sharing the array's memory where it is float32 already."""
    return np.asarray(array.astype(mx.float32))


def dense_rows(module: Any, rows: slice | mx.array) -> mx.array:
    """Return rows of a linear layer's or an embedding's weights in float32, quantised or not."""
    weight: mx.array = module.weight[rows]
    if "scales" not in module:
        return weight.astype(mx.float32)
    scales, biases = module.scales[rows], None
    if module.mode == "affine":
        scales, biases = scales.astype(mx.float32), module.biases[rows].astype(mx.float32)
    layout = module.group_size, module.bits, module.mode
    return mx.dequantize(weight, scales, biases, *layout, dtype=mx.float32)


def inputs_of(module: Any) -> int:
    width: int = module.weight.shape[1]
    return width * 32 // module.bits if "scales" in module else width


class Matrix:
    """One or more linear layers of one input, side by side. It keeps no reference to them.

    Its outputs are cut into strips, each of which one core computes.
    """

    def __init__(self, *modules: Any) -> None:
        self.strips: list[tuple[slice, Any]] = []
        self.outputs = 0
        for module in modules:
            for rows in _strips_of(module):
                columns = slice(self.outputs + rows.start, self.outputs + rows.stop)
                self.strips.append((columns, _product(module, rows)))
            self.outputs += len(module.weight)
        self.strips.sort(key=lambda strip: strip[0].start - strip[0].stop)  # the widest first
        biases = (as_numpy(m.get("bias", mx.zeros(len(m.weight)))) for m in modules)
        self.bias = np.hstack(list(biases)) if any("bias" in m for m in modules) else None

    def __call__(self, x: Floats) -> Floats:
        """Multiply `x`, of shape (rows, inputs)."""
        given = {"x": np.ascontiguousarray(x)}
        y = np.empty((len(x), self.outputs), np.float32)

        def multiply(strip: tuple[slice, Any]) -> None:
            columns, session = strip
            (y[:, columns],) = session.run(["y"], given)

        on_all_cores(multiply, self.strips)
        if self.bias is not None:
            y += self.bias
        return y


def _strips_of(module: Any) -> list[slice]:
    """Cut a layer into as many strips as keep every core busy, each of blocks of 16 outputs."""
    outputs = len(module.weight)
    weights = outputs * inputs_of(module)
    turns = math.ceil(weights / MOST_WEIGHTS / cores())
    count = max(1, min(turns * cores(), weights // LEAST_WEIGHTS))
    width = 16 * math.ceil(outputs / count / 16)
    return [slice(start, min(start + width, outputs)) for start in range(0, outputs, width)]


# The kernels.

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
    """Return the session for attention. A sink is one more score, with no value behind it."""
    return _session(ATTENTION.format(softmax=SOFTMAX_WITH_SINKS if with_sinks else SOFTMAX))


def _product(module: Any, outputs: slice) -> Any:
    """Return a session that computes some of a layer's outputs."""
    if "scales" not in module or module.mode not in ("affine", "mxfp4", "nvfp4"):
        weights = np.ascontiguousarray(dense_rows(module, outputs))
        return _session(DENSE.format(N=len(weights), K=weights.shape[1]), weights)
    # onnxruntime is fast only with whole zero points, so offsets get a product of their own.
    codes, scales, offsets = codes_of(module, outputs)
    blocks, groups, size = codes.shape[1], offsets.shape[1], module.group_size
    copies = ", ".join(["x"] * (blocks // groups))
    return _session(
        QUANTISED.format(copies=copies, K=blocks * size, N=len(codes), size=size),
        codes=codes,
        scales=scales,
        offsets=offsets.T,
        groups=np.array([-1, groups, size]),
        last=np.array([-1]),
    )


def _session(graph: str, weights: Floats | None = None, **constants: NDArray[Any]) -> Any:
    """Compile a graph. Dense `weights` are only lent, since it copies them as it packs them."""
    import onnx  # only Linux has these installed
    import onnxruntime

    model = onnx.parser.parse_model(HEADER + graph)
    for name, values in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    # A model has hundreds of sessions, so none may have threads or spare memory of its own.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if weights is not None:
        lent = onnxruntime.OrtValue.ortvalue_from_numpy(weights)
        options.add_external_initializers(["weights"], [lent])
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    session._model_bytes = None  # a second copy of the weights, kept only to change providers
    return session


# mlx's quantised weights, rewritten with no loss as onnxruntime's 4-bit codes.

Bytes = NDArray[np.uint8]

MIDDLE = 8
"""What onnxruntime takes from each code."""
HALVES = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])
"""The sixteen 4-bit floats (E2M1), times two."""


def codes_of(module: Any, outputs: slice) -> tuple[Bytes, Floats, Floats]:
    """Return the codes, scales and offsets of some of a quantised layer's outputs.

    A weight is its group's offset, plus scale × (code − MIDDLE) summed over the planes. Codes of
    more than 4 bits take two planes, which lie side by side. The shapes are:

    - codes: (outputs, planes × groups, group size / 2), with the low half of a byte first
    - scales: (outputs, planes × groups)
    - offsets: (outputs, groups)
    """
    packed = np.asarray(module.weight[outputs]).view(np.uint8)
    scales = _scales(module.scales[outputs], module.mode)
    if module.mode != "affine":
        planes = _planes((HALVES + 12).astype(np.uint8)[_unpack(packed, 4)], 5)
        scales = scales / np.float32(2)
        offsets = scales * np.float32(-12)
    else:
        offsets = as_numpy(module.biases[outputs])
        is_ready = module.bits == 4
        planes = [packed] if is_ready else _planes(_unpack(packed, module.bits), module.bits)
    scaled = [scales * 16**plane for plane in range(len(planes))]
    return (
        np.hstack(planes).reshape(len(packed), -1, module.group_size // 2),
        np.hstack(scaled),
        offsets + MIDDLE * np.sum(scaled, axis=0),
    )


def _scales(stored: mx.array, mode: str) -> Floats:
    if mode == "mxfp4":  # an exponent alone (E8M0)
        return np.exp2(np.asarray(stored).astype(np.float32) - 127)
    return as_numpy(mx.from_fp8(stored, mx.float32) if mode == "nvfp4" else stored)


def _unpack(packed: Bytes, bits: int) -> Bytes:
    """Unpack rows that are streams of bits, lowest first, so `bits` bytes hold eight codes."""
    words = np.zeros((packed.size // bits, 8), np.uint8)
    words[:, :bits] = packed.reshape(-1, bits)
    shifted = words.view("<u8") >> np.arange(0, 8 * bits, bits, dtype=np.uint64)
    codes: Bytes = shifted.astype(np.uint8) & (2**bits - 1)
    return codes.reshape(len(packed), -1)


def _planes(codes: Bytes, bits: int) -> list[Bytes]:
    digits = [(codes >> shift) & 15 for shift in range(0, bits, 4)]
    return [(digit[:, ::2] | digit[:, 1::2] << 4).astype(np.uint8) for digit in digits]


# The cores.

MOST_CORES = 16
"""Past this, handing out the work takes longer than doing it."""
_limiting = RLock()  # or two models could each restore the other's limit
_thread = local()


def cores() -> int:
    """Return how many cores to use: OMP_NUM_THREADS, as for numpy, or all that are allowed."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else [0]
    return min(MOST_CORES, max(1, int(asked)) if asked.isdecimal() else len(allowed))


@cache
def _workers(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_CORES - 1, "ratchet-core")


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController  # only Linux has it installed

    return ThreadpoolController()


@contextmanager
def blas_on_one_core() -> Iterator[None]:
    """Keep BLAS to one thread. Its own spin after each product, and would take our cores."""
    with _limiting, _libraries().limit(limits=1, user_api="blas"):
        yield


def on_all_cores(work: Callable[[T], object], items: Sequence[T]) -> None:
    """Do work that releases the interpreter's lock on each item, spread over the cores.

    The caller's thread takes part. Work that is spread already is not spread again.
    """
    waiting = iter(items)
    nested = getattr(_thread, "sharing", False)
    helpers = 0 if nested else min(cores(), len(items)) - 1

    def take_turns() -> None:
        _thread.sharing = nested or helpers > 0
        try:
            for item in waiting:
                work(item)
        finally:
            _thread.sharing = nested

    others = [_workers(os.getpid()).submit(take_turns) for _ in range(helpers)]
    try:
        take_turns()
    finally:  # even after Ctrl-C, nothing may go on writing to memory that is used again
        for other in others:
            if not other.cancel():
                other.result()
