"""What one model's draws cost one search, in tokens and in money.

Every arm is metered alike and alone, whatever the engine happened to share among them.
"""

import math
from typing import Any, NamedTuple

from ratchet.draws.draw import Draw, Tokens, Usage
from ratchet.draws.model import Model
from ratchet.draws.totals import amount_of

Trie = dict[int, Any]


class Charge(NamedTuple):
    tokens: int = 0
    prompt_tokens: int | None = 0
    """The part of `tokens` that was the prompt, if that is known."""
    model: str = ""
    money: float | None = 0.0


FREE = Charge()


class Meter:
    def __init__(self, model: Model) -> None:
        self.model, self._name = model, model.name
        self._computed: Trie = {}
        self._prompts: dict[Tokens, Trie] = {}

    def has_prompt(self, tokens: Tokens) -> bool:
        return tokens in self._prompts

    def of_usage(self, usage: Usage) -> Charge:
        """Prices say nothing of a usage that does not tell the prompt from the reply."""
        money = amount_of(self.model, usage).money
        is_vague = self.model.prices and usage.prompt is None and usage.cost is None
        is_unknown = is_vague or math.isnan(money)
        return Charge(usage.total, usage.prompt, self._name, None if is_unknown else money)

    def of_draw(self, draw: Draw) -> Charge:
        if draw.prompt_tokens:
            return self._new_positions(draw)
        if draw.usage.total:
            return self.of_usage(draw.usage)
        is_uncounted = self.model.billed and draw.finish != "error"
        return Charge(0, 0, self._name, None if is_uncounted else 0.0)

    def beside(self, requests: set[tuple[Model, int]], draw: Draw) -> Charge:
        """Of a draw in a round that has paid for these requests' prompts. It adds its own."""
        if not draw.usage.request:
            return self.of_draw(draw)
        if (request := (self.model, draw.usage.request)) in requests:
            return self.of_usage(draw.usage.without_prompt)
        requests.add(request)
        return self.of_draw(draw)

    def _new_positions(self, draw: Draw) -> Charge:
        """Those that a local model's draw adds to this search's own prefix cache."""
        of_prompt = 0
        if draw.prompt_tokens not in self._prompts:
            end, of_prompt = _insert(self._computed, draw.prompt_tokens)
            self._prompts[draw.prompt_tokens] = end
        _, of_reply = _insert(self._prompts[draw.prompt_tokens], draw.tokens[:-1])
        return self.of_usage(Usage(of_prompt + of_reply, of_prompt))


def _insert(trie: Trie, tokens: Tokens) -> tuple[Trie, int]:
    """The node at the end of these tokens, and how many nodes were new."""
    new = 0
    for token in tokens:
        new += token not in trie
        trie = trie.setdefault(token, {})
    return trie, new
