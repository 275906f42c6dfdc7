"""Replies to read: generated spellings of numbers, and the rows of a published file."""

import gzip
import json
from fractions import Fraction


def spellings(stream):
    """A number's value, and one way in which a reply may write it."""
    a, b, power = stream.randint(1, 30), stream.randint(2, 9), stream.randint(-4, 4)
    value, written = stream.choice(
        [
            (a, f"{a}"),
            (a + Fraction(b, 10), f"{a}.{b}"),
            (a + Fraction(b, 100), f"{a}.0{b}"),
            (1000 * a + b, f"{a},00{b}"),
            (10**20 + a, f"{10**20 + a}"),
            (Fraction(a, b), f"{a}/{b}"),
            (Fraction(a, b), rf"\frac{{{a}}}{{{b}}}"),
            (a + Fraction(1, b), f"{a} 1/{b}"),
            (a * 10**6, f"{a} million"),
            (a**b, f"{a}^{b}"),
            (a**b, f"{a}^{{{b}}}"),
            (a * Fraction(10) ** power, f"{a}e{power}"),
            (a * Fraction(10) ** power, rf"{a} \times 10^{{{power}}}"),
            (a * Fraction(10) ** power, f"{a} × 10^{power}"),
        ]
    )
    is_negative = stream.random() < 0.3
    return (-value, stream.choice("-−") + written) if is_negative else (value, written)


def rows(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return [json.loads(line) for line in file]
