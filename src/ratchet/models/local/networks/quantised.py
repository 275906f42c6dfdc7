"""Rewrites mlx's quantised weights, with no loss, as onnxruntime's 4-bit codes."""

from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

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
