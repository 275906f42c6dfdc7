"""A token tree with the vocabulary that turns its paths into replies."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from weakref import WeakValueDictionary

from ratchet.draws.draw import Query, Rendered, Tokens, before_stop, short_of_stop
from ratchet.errors import PromptRefused
from ratchet.sampler.tree import Network, Node, Tree


class Engine:
    def __init__(
        self,
        network: Network,
        render: Callable[[Query], Rendered],
        decode: Callable[[Tokens], str],
        ends: Collection[int],
        context: int | None = None,
        notes: Mapping[str, str] | None = None,
        with_calls: Callable[[str, str], str] = lambda text, tools: text,
    ) -> None:
        """`with_calls` writes the tool calls of a whole reply as JSON."""
        self.with_calls = with_calls
        self.tree = Tree(network)
        self.render = lru_cache(1024)(render)
        self.decode = lru_cache(1 << 14)(decode)
        self.ends, self.context = frozenset(ends), context
        self.notes = notes or {}
        self._starts: WeakValueDictionary[str, Node] = WeakValueDictionary()

    def start(self, query: Query) -> Node:
        """The node at the end of the prompt."""
        node = self._starts.get(query.stream)
        if node is None:
            tokens = self.render(query).tokens
            if not tokens or len(tokens) >= (self.context or len(tokens) + 1):
                raise PromptRefused(
                    f"the prompt {query.prompt[:40]!r} has {len(tokens)} tokens; "
                    f"the model takes from 1 to {(self.context or 0) - 1}"
                )
            node = self._starts[query.stream] = self.tree.descend(self.tree.root, tokens)
        return node

    def ending(self, query: Query, start: Node, tokens: Tokens) -> tuple[str, str] | None:
        """The text and finish reason, if a reply ends with these tokens."""
        if tokens[-1] in self.ends:
            text = self.decode(tokens[:-1])
            return self.with_calls(text, query.tools) if query.tools else text, "stop"
        if query.sampling.stop:
            text = self.decode(tokens)
            kept = before_stop(text, query.sampling.stop)
            if kept != text:
                return kept, "stop"
        limit = query.sampling.max_tokens or math.inf
        if len(tokens) >= limit or start.depth + len(tokens) == self.context:
            return self.decode(tokens), "length"
        return None

    def certain_text(self, query: Query, tokens: Tokens) -> str:
        """What every reply below an unfinished prefix starts with.

        Half a character, or the beginning of a stop string, may yet be taken back.
        """
        return short_of_stop(self.decode(tokens).rstrip("\ufffd"), query.sampling.stop or ())
