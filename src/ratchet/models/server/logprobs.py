"""A server's top log-probabilities, and what they bound of the law under sampling settings."""

import math
import re
from typing import Any

import numpy as np

from ratchet.draws.draw import Sampling

VOCABULARY = 1 << 19
"""More tokens than a model has. It bounds what a server does not list."""
_END = re.compile(r"|</s>|<eos>|<end_of_turn>|<[|｜](?:\w*end[\w▁]*|eo[tm]_id|return)[|｜]>")

Listed = list[tuple[str, float]]
"""One position's tokens and their log-probabilities, the greedy one first."""


def is_end(token: str) -> bool:
    """llama.cpp gives the end token no text, and other servers give its name."""
    return _END.fullmatch(token) is not None


def is_text(token: str) -> bool:
    """A part of a character cannot be sent back as the start of a reply."""
    return "\ufffd" not in token and not token.startswith(("bytes:", "token_id:", "<0x", "\\x"))


def positions_of(choice: dict[str, Any]) -> list[Listed]:
    """Up to the first position whose token is not listed there.

    llama.cpp reports a character of several tokens as one, with the figures of the last alone.
    """
    positions = []
    try:
        for entry in choice["logprobs"]["content"]:
            listed = [(str(x["token"]), float(x["logprob"])) for x in entry["top_logprobs"]]
            listed = [(token, round(p, 6)) for token, p in listed if -math.inf < p < 1e-3]
            listed.sort(key=lambda x: (-x[1], x[0] != entry["token"]))
            if not listed or listed[0][0] != entry["token"] or not is_text(entry["token"]):
                break
            positions.append(listed)
    except (KeyError, TypeError, ValueError):
        pass  # what came before stands
    return positions


def spelt(positions: list[Listed]) -> str:
    """The text of the greedy tokens."""
    return "".join(listed[0][0] for listed in positions if not is_end(listed[0][0]))


def matched(text: str, positions: list[Listed]) -> tuple[str, list[Listed]]:
    """A reply's text with any spaces that the server trimmed, and the positions that are its own.

    They may stop short of the text or go on into a stop string. Any others are of something else,
    such as reasoning.
    """
    inner_ends = (n for n, listed in enumerate(positions[:-1]) if is_end(listed[0][0]))
    own = positions[: next(inner_ends, len(positions))]
    tokens = spelt(own)
    if tokens.strip() == text.strip():
        return tokens, own
    return text, own if text.startswith(tokens) or (text and tokens.startswith(text)) else []


def distance(a: Listed, b: Listed) -> float:
    """The total variation between two positions, over the tokens that they list."""
    gaps: dict[str, float] = {}
    for sign, listed in ((1, a), (-1, b)):
        for token, logprob in listed:
            gaps[token] = gaps.get(token, 0) + sign * math.exp(logprob)
    return sum(map(abs, gaps.values())) / 2


def at_least(logprobs: list[float], sampling: Sampling) -> list[float]:
    """Lower bounds on the probabilities of the listed tokens that the settings surely keep.

    Log-probabilities are the model's own, before temperature. The tokens that are not listed
    take part in normalising, so they are given the most weight that they could have.
    """
    if sampling.temperature == 0:
        return [1.0]
    own, power = np.exp(logprobs), 1 / sampling.temperature
    weights = (own / own[0]) ** power
    rest = max(0.0, 1 - own.sum()) / own[0]
    # Cooling favours a rest of few large tokens, and heating one of many small ones.
    each = min(own[-1] / own[0], rest if power >= 1 else rest / VOCABULARY)
    unlisted = rest / each * each**power if each else 0.0

    if sampling.top_k:
        weights = weights[: sampling.top_k]
        unlisted = min(unlisted, (sampling.top_k - len(weights)) * weights[-1])
    running, surely = np.cumsum(weights), len(weights)
    if sampling.top_p < 1:
        totals = running[-1], running[-1] + unlisted
        surely, perhaps = np.searchsorted(running, sampling.top_p * np.array(totals)) + 1
        if perhaps <= len(weights):
            weights, unlisted = weights[:perhaps], 0.0
    if weights[-1] < sampling.min_p:
        weights, unlisted = weights[weights >= sampling.min_p], 0.0
    bounds = weights[:surely] / (weights.sum() + unlisted)
    return [float(bound) for bound in bounds if bound]
