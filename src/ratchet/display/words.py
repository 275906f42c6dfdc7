"""Figures and lists as a sentence says them."""

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from ratchet.rounding import steady


class _Figures(string.Formatter):
    """Prints a number the same whatever its last bits, and zero with no minus sign."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if not isinstance(value, float):
            return format(value, format_spec)
        text = format(steady(value), format_spec)
        is_zero = math.isfinite(value) and not set(text) & set("123456789")
        return format(0.0, format_spec) if is_zero else text


fill = _Figures().format


def three_digits(value: float) -> str:
    """With no exponent: 1670 rather than 1.67e+03."""
    return np.format_float_positional(steady(value), 3, fractional=False, trim="-")


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def between(low: float, high: float) -> str:
    """Bounds on a share, or one figure if they print alike."""
    ends = dict.fromkeys(fill("{:.1%}", min(1.0, end)) for end in (low, high))
    return " to ".join(ends)


def chance(share: float) -> str:
    """Resampling never shows a certainty."""
    return fill("{:.0%}", min(share, 0.99))


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def points(share: float, low: float, high: float) -> str:
    return fill("{:+.1f} ({:+.1f} to {:+.1f})", 100 * share, 100 * low, 100 * high)
