"""Prices, and amounts of tokens and money."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ratchet.errors import InputError

TEMPLATE_TOKENS, TURN_TOKENS = 64, 8
"""The most that a chat template is taken to add: to a prompt, and to each of its turns."""


class Prices(NamedTuple):
    """For a million tokens, in any one currency. Reasoning is priced as reply."""

    prompt: float
    reply: float

    @classmethod
    def of(cls, given: Sequence[float] | Mapping[str, float]) -> "Prices":
        try:
            listed = cls(**given) if isinstance(given, Mapping) else cls(*given)
            prices = cls(*map(float, listed))
        except (TypeError, ValueError):
            prices = None
        if prices is None or not all(0 <= price < math.inf for price in prices):
            wanted = "two numbers, for a million prompt tokens and a million reply tokens"
            raise InputError(f"prices must be {wanted}, not {given!r}")
        return prices

    def cost(self, prompt_tokens: Any, other_tokens: Any) -> Any:
        """Of counts, or of columns of them."""
        return (self.prompt * prompt_tokens + self.reply * other_tokens) / 1e6


def money(amount: float | None) -> str:
    """Two decimals, or as many as three significant digits need."""
    if amount is None or not math.isfinite(amount):
        return "-"
    decimals = 2 - math.floor(math.log10(abs(amount))) if amount else 0
    return f"{amount:,.{max(2, decimals)}f}"


class Amount(NamedTuple):
    tokens: int = 0
    money: float = 0.0
    """It is NaN where somebody bills for the tokens, and no prices were given."""

    def plus(self, other: "Amount") -> "Amount":
        return Amount(self.tokens + other.tokens, self.money + other.money)

    def at_least(self, other: "Amount") -> "Amount":
        return Amount(max(self.tokens, other.tokens), max(self.money, other.money))

    def minus(self, other: "Amount") -> "Amount":
        return Amount(self.tokens - other.tokens, self.money - other.money)


class Size(NamedTuple):
    """Of a request, in tokens: its prompt, and each of its replies with any reasoning."""

    prompt: int = 0
    reply: int = 0
