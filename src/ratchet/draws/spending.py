"""Prices, amounts of tokens and money, and the usage that providers report."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from ratchet.draws.draw import Draw, Usage
from ratchet.errors import InputError

# Prices, and amounts of tokens and money.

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


# Token counts, as servers and providers' client libraries report them.

PROMPT = ("prompt_tokens", "input_tokens", "prompt_token_count")
REPLY = ("completion_tokens", "output_tokens", "reply_tokens", "candidates_token_count")
TOTAL = ("total_tokens", "total_token_count")
DETAILS = ("completion_tokens_details", "output_tokens_details")
REASONING = ("reasoning_tokens", "thoughts_token_count", "thinking_tokens")
CACHED = ("cache_read_input_tokens", "cache_creation_input_tokens")
"""Anthropic leaves these out of `input_tokens`."""


def _field(usage: object, names: Sequence[str]) -> Any:
    found = (usage.get(n) if isinstance(usage, Mapping) else getattr(usage, n, None) for n in names)
    return next((value for value in found if value is not None), None)


def _count(usage: object, names: Sequence[str]) -> int | None:
    value: Any = _field(usage, names)
    return int(value) if isinstance(value, int | float) and value >= 0 else None


def with_usage(draws: Sequence[Draw], usage: object) -> list[Draw]:
    """The draws of one request, each with the whole prompt and its share of the other tokens.

    Only sums are reported, so shares go by the lengths of the texts.
    """
    prompt, reply = _count(usage, PROMPT), _count(usage, REPLY) or 0
    if prompt is not None:
        prompt += sum(_count(usage, [name]) or 0 for name in CACHED)
    reasoning = _count(_field(usage, DETAILS), REASONING) or _count(usage, REASONING) or 0
    if _count(usage, ["reply_tokens"]) is not None:  # ratchet's own names count the two apart
        reply += reasoning
    # Some providers count reasoning in the total and not in the reply.
    output = max(reply, (_count(usage, TOTAL) or 0) - (prompt or 0))
    is_counted = _count(usage, REPLY) is not None or not any(draw.text for draw in draws)
    if prompt is not None and is_counted:
        reasoning = reasoning or output - reply
    thought, said = [len(d.reasoning) for d in draws], [len(d.text) for d in draws]
    if not reasoning and any(thought):
        reasoning, _ = shared_out(output, [sum(thought), sum(said)])
    reasoning = min(reasoning, output)
    of_thought, of_said = shared_out(reasoning, thought), shared_out(output - reasoning, said)
    return [
        draw._replace(usage=Usage((prompt or 0) + thinking + saying, prompt or None, thinking))
        for draw, thinking, saying in zip(draws, of_thought, of_said, strict=True)
    ]


def shared_out(total: int, weights: Sequence[int]) -> list[int]:
    """Whole numbers that add up to `total`, equal ones where there are no weights."""
    running = list(accumulate(weights if any(weights) else [1] * len(weights), initial=0))
    edges = [round(total * weight / running[-1]) for weight in running]
    return [end - start for start, end in pairwise(edges)]
