"""Token counts, as servers and providers' client libraries report them."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from ratchet.draws.draw import Draw, Usage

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
